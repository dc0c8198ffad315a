// Large batches without multiplying, for weights that are signs or ternary. A step's four weights have 16 or 81
// patterns, so their sums with 32 inputs are made once and every row adds the one that it names. That takes about half
// the instructions of AVX2's 8-bit products.
//
// The rows are gone through in passes of a few steps. Their sums are 16-bit for a span of passes, 32-bit for a block of
// spans, and then floats. A Source, of which lookup-formats.h has two, describes the format.
#pragma once

#include "../isa/chosen.h"

namespace {

constexpr int HALVES = FV_LOOKUP_INPUTS / (2 * LANES); // vectors of 16-bit sums for one row

// One 16-bit value for each input. A 32-bit lane holds inputs i and i + LANES of its half.
struct alignas(FV_LINE) narrow_sums {
    i16v half[HALVES];
};

template <class V> struct for_inputs {
    V part[2 * HALVES];
};

static_assert(sizeof(narrow_sums) + 2 * sizeof(for_inputs<i32v>) == FV_LOOKUP_ROW_BYTES);

template <int RADIX> struct patterns {
    static constexpr int PAIRS = RADIX * RADIX, COUNT = PAIRS * PAIRS;
    static constexpr int PASS_STEPS = RADIX == 2 ? 16 : 8; // whose tables about fill the first-level cache

    // Of LANES rows in one pass: offsets into the tables, those of two steps in each lane.
    struct entries {
        uint32_t of[PASS_STEPS / 2][LANES];
    };

    // Weights are stored plus one.
    static FV_INLINE u32v offsets(u8v stored) {
        accumulator number = {};
        dot(number, stored, u8v(uint32_t(PAIRS * RADIX | PAIRS << 8 | RADIX << 16 | 1 << 24) + u32v{}));
        return u32v(multiply_words(i16v(number), int16_t(sizeof(narrow_sums) / (RADIX == 2 ? 2 : 1)) + i16v{}));
    }

    static FV_INLINE i16v times(i16v value, int digit) {
        return digit == 0 ? -value : digit == RADIX - 1 ? value : i16v{};
    }

    static void fill_table(const narrow_sums * columns, narrow_sums * table) {
        for (int half = 0; half < HALVES; ++half) {
            i16v pairs[2][PAIRS];
            FV_UNROLL
            for (int i = 0; i < 2 * PAIRS; ++i) {
                const narrow_sums * two = columns + i / PAIRS * 2;
                pairs[i / PAIRS][i % PAIRS] =
                    times(two[0].half[half], i % PAIRS / RADIX) + times(two[1].half[half], i % RADIX);
            }
            for (int i = 0; i < PAIRS; ++i) {
                FV_UNROLL
                for (int j = 0; j < PAIRS; ++j) {
                    table[PAIRS * i + j].half[half] = pairs[0][i] + pairs[1][j];
                }
            }
        }
    }
};

// A matrix's entries: [pass][LANES rows], and after them its scales: [block][row].
template <int RADIX> struct stored_entries {
    using entries = typename patterns<RADIX>::entries;

    fv_lookup_entries all;
    int               cols;

    FV_INLINE entries * at(int pass, int row) const {
        return reinterpret_cast<entries *>(all.data) + (size_t(pass) * all.n_rows + row) / LANES;
    }

    FV_INLINE float * scales(int block, int row) const {
        return reinterpret_cast<float *>(all.data + size_t(all.n_rows) * cols / 2) + size_t(block) * all.n_rows + row;
    }

    // Writes the passes from `pass` on, for steps that are in their order. Returns the largest stored weights.
    template <int STEPS> FV_INLINE u8v write(const u8v (&steps)[STEPS], int pass, int row, u8v largest) const {
        constexpr int PASS_STEPS = patterns<RADIX>::PASS_STEPS;
        FV_UNROLL
        for (int s = 0; s < STEPS; s += 2) {
            largest = largest > steps[s] ? largest : steps[s];
            largest = largest > steps[s + 1] ? largest : steps[s + 1];
            store(at(pass + s / PASS_STEPS, row)->of[s % PASS_STEPS / 2],
                  patterns<RADIX>::offsets(steps[s]) | patterns<RADIX>::offsets(steps[s + 1]) << 16);
        }
        return largest;
    }
};

// A field of two bits may hold 3, for which no table has an entry.
FV_INLINE bool is_ternary(u8v largest) {
    return std::memchr(&largest, 3, WIDTH) == nullptr;
}

// The last input fills any spare lanes.
FV_INLINE const uint8_t * input_at(const fv_matmul_task & task, int t) {
    return task.inputs + smaller(t, task.n_inputs - 1) * task.input_stride;
}

// Four bytes at that place in each input.
template <class V> FV_INLINE for_inputs<V> gather_lanes(const fv_matmul_task & task, size_t offset) {
    uint32_t lanes[FV_LOOKUP_INPUTS];
    for (int t = 0; t < FV_LOOKUP_INPUTS; ++t) {
        lanes[t] = load<uint32_t>(input_at(task, t) + offset);
    }
    return load<for_inputs<V>>(lanes);
}

// The WIDTH values at that place, each with all of its inputs side by side.
void gather_columns(const fv_matmul_task & task, size_t offset, narrow_sums * columns) {
    for (int half = 0; half < HALVES; ++half) {
        i32v quads[2][LANES];
        FV_UNROLL
        for (int i = 0; i < 2 * LANES; ++i) {
            quads[i / LANES][i % LANES] = load<i32v>(input_at(task, half * 2 * LANES + i) + offset);
        }
        transpose(quads[0]);
        transpose(quads[1]);
        for (int quad = 0; quad < LANES; ++quad) {
            const u32v low = u32v(quads[0][quad]), high = u32v(quads[1][quad]);
            const u32v pairs[2] = {(low & 0xffff) | high << 16, low >> 16 | (high & 0xffff0000)};
            FV_UNROLL
            for (int i = 0; i < 4; ++i) {
                columns[4 * quad + i].half[half] = i16v(u16v(pairs[i / 2]) << (i % 2 ? 0 : 8)) >> 8;
            }
        }
    }
}

constexpr int MOST_SPANS = 2; // in a pass

enum pass_end { ENDS_NOTHING, ENDS_SPAN, ENDS_BLOCK };

// What a pass reads for all rows, and where their sums are.
struct lookup_pass {
    const narrow_sums * tables;
    for_inputs<i32v> multipliers[MOST_SPANS]; // in the word where a lane has that input's sum, with zero in the other
    for_inputs<f32v> steps;

    narrow_sums *      narrow;
    for_inputs<i32v> * wide;
    for_inputs<f32v> * y;
};

template <int RADIX, int STEPS>
FV_INLINE void add_steps(narrow_sums & sums, const narrow_sums * tables,
                         const typename patterns<RADIX>::entries & entries, int first, int lane) {
    FV_UNROLL
    for (int step = first; step < first + STEPS; ++step) {
        // Loads are the bound here, so one brings two offsets.
        const char * entry = reinterpret_cast<const char *>(tables + step * patterns<RADIX>::COUNT) +
                             uint16_t(entries.of[step / 2][lane] >> 16 * (step % 2));
        FV_UNROLL
        for (int half = 0; half < HALVES; ++half) {
            sums.half[half] += load<i16v>(entry + half * WIDTH);
        }
    }
}

// A pass lies within one span, or holds several whole ones. It goes on from the sums that earlier passes have left.
template <int RADIX, int SPANS, bool HAS_NARROW, bool HAS_WIDE, pass_end END>
void add_pass(const lookup_pass & given, const typename patterns<RADIX>::entries * entries, const float * scales,
              int first, int n_rows) {
    constexpr int STEPS = patterns<RADIX>::PASS_STEPS / SPANS;

    const lookup_pass pass = given;
    for (int row = first; row < first + n_rows; row += LANES, ++entries, scales += LANES) {
        _Pragma("GCC unroll 4") for (int r = 0; r < LANES; ++r) {
            narrow_sums sums = HAS_NARROW ? pass.narrow[row + r] : narrow_sums{};
            if constexpr (END == ENDS_NOTHING) {
                add_steps<RADIX, STEPS>(sums, pass.tables, *entries, 0, r);
                FV_UNROLL
                for (int half = 0; half < HALVES; ++half) {
                    pass.narrow[row + r].half[half] = sums.half[half];
                }
                continue;
            }
            i32v totals[2 * HALVES];
            FV_UNROLL
            for (int span = 0; span < SPANS; ++span) {
                sums = span ? narrow_sums{} : sums;
                add_steps<RADIX, STEPS>(sums, pass.tables, *entries, span * STEPS, r);
                FV_UNROLL
                for (int i = 0; i < 2 * HALVES; ++i) {
                    const i32v before = span ? totals[i] : HAS_WIDE ? pass.wide[row + r].part[i] : i32v{};
                    totals[i]         = before + multiply_words(sums.half[i / 2], i16v(pass.multipliers[span].part[i]));
                }
            }
            FV_UNROLL
            for (int i = 0; i < 2 * HALVES; ++i) {
                if constexpr (END == ENDS_SPAN) {
                    pass.wide[row + r].part[i] = totals[i];
                } else {
                    f32v & y = pass.y[row + r].part[i];
                    y = multiply_add(__builtin_convertvector(totals[i], f32v), scales[r] * pass.steps.part[i], y);
                }
            }
        }
    }
}

void store_rows(const for_inputs<f32v> * sums, const fv_lookup_rows & rows, int n_inputs) {
    for (int first = 0; first < n_inputs; first += LANES) {
        for (int row = 0; row < rows.count; row += LANES) {
            i32v square[LANES];
            FV_UNROLL
            for (int i = 0; i < LANES; ++i) {
                square[i] = i32v(sums[row + i].part[first / LANES]);
            }
            transpose(square);
            FV_UNROLL
            for (int i = 0; i < LANES; ++i) {
                if (first + i < n_inputs) {
                    store(rows.y + (first + i) * rows.y_stride + row, square[i]);
                }
            }
        }
    }
}

template <int RADIX, int SPANS, bool HAS_NARROW> constexpr auto pass_adder(bool has_wide, pass_end end) {
    constexpr auto ends_span  = add_pass<RADIX, SPANS, HAS_NARROW, false, ENDS_SPAN>;
    constexpr auto ends_block = add_pass<RADIX, SPANS, HAS_NARROW, false, ENDS_BLOCK>;
    return end == ENDS_NOTHING ? add_pass<RADIX, SPANS, HAS_NARROW, false, ENDS_NOTHING>
           : end == ENDS_SPAN  ? has_wide ? add_pass<RADIX, SPANS, HAS_NARROW, true, ENDS_SPAN> : ends_span
           : has_wide          ? add_pass<RADIX, SPANS, HAS_NARROW, true, ENDS_BLOCK>
                               : ends_block;
}

// Makes the tables of the pass that starts at that column of a block.
template <class Source>
void fill_tables(const fv_matmul_task & task, int block, int col, narrow_sums * columns, narrow_sums * tables) {
    using kind = patterns<Source::RADIX>;
    for (int at = 0; col % Source::MIXED_COLS == 0 && at < Source::MIXED_COLS; at += WIDTH) {
        gather_columns(task, Source::values_at(block) + col + at, columns + at);
    }
    for (int i = 0; i < kind::PASS_STEPS; ++i) {
        kind::fill_table(columns + 4 * Source::step_at(col / 4 + i) % Source::MIXED_COLS, tables + i * kind::COUNT);
    }
}

template <class Source> void look_up(const fv_matmul_task * task, const fv_lookup_rows * parts, int n_parts) {
    constexpr int RADIX = Source::RADIX, PASS_COLS = 4 * patterns<RADIX>::PASS_STEPS;
    constexpr int SPANS = (PASS_COLS - 1) / Source::SPAN_COLS + 1;

    const auto each_part = [&](auto use) FV_LAMBDA {
        for (int i = 0, first = 0; i < n_parts; first += parts[i++].count) {
            use(parts[i], first);
        }
    };
    int n_rows = 0;
    each_part([&](const fv_lookup_rows & rows, int) { n_rows += rows.count; });

    narrow_sums columns[Source::MIXED_COLS], tables[patterns<RADIX>::PASS_STEPS * patterns<RADIX>::COUNT];
    lookup_pass pass = {tables, {}, {}, static_cast<narrow_sums *>(task->scratch), nullptr, nullptr};
    pass.wide        = reinterpret_cast<for_inputs<i32v> *>(pass.narrow + n_rows);
    pass.y           = reinterpret_cast<for_inputs<f32v> *>(pass.wide + n_rows);
    std::memset(pass.y, 0, n_rows * sizeof *pass.y);

    const int block_cols = Source::block_cols(task->n_cols), cols = Source::all_cols(task->n_cols);
    for (int at = 0; at < cols; at += PASS_COLS) {
        const int      block = at / block_cols, col = at % block_cols, next = col + PASS_COLS;
        const pass_end end = next == block_cols ? ENDS_BLOCK : next % Source::SPAN_COLS == 0 ? ENDS_SPAN : ENDS_NOTHING;
        fill_tables<Source>(*task, block, col, columns, tables);
        for (int span = 0; end != ENDS_NOTHING && span < SPANS; ++span) {
            for_inputs<i32v> & own = pass.multipliers[span];

            own = Source::multipliers(*task, block, col / Source::SPAN_COLS + span);
            for (int i = 0; i < 2 * HALVES; ++i) {
                own.part[i] = (own.part[i] & 0xffff) << 16 * (i % 2);
            }
        }
        if (end == ENDS_BLOCK) {
            pass.steps = gather_lanes<f32v>(*task, Source::step_at_block(block));
        }
        const bool has_wide = col >= Source::SPAN_COLS;
        const auto add      = col % Source::SPAN_COLS ? pass_adder<RADIX, SPANS, true>(has_wide, end)
                                                      : pass_adder<RADIX, SPANS, false>(has_wide, end);
        each_part([&](const fv_lookup_rows & rows, int first) {
            const stored_entries<RADIX> stored = {rows.entries, cols};
            add(pass, stored.at(at / PASS_COLS, rows.first), stored.scales(block, rows.first), first, rows.count);
        });
    }
    each_part([&](const fv_lookup_rows & rows, int first) { store_rows(pass.y + first, rows, task->n_inputs); });
}

} // namespace
