// Ternary products of large batches without multiplying. Four weights have 81 patterns, so their sums with 32 inputs
// are made once and every row adds the one it names: about half the instructions of AVX2's 8-bit products.
#pragma once

#include "vector-ternary.h"

namespace {

constexpr int PATTERNS    = 81;
constexpr int PASS_TABLES = FV_LOOKUP_COLS / 4;             // 21 KB, so that they stay in the first-level cache
constexpr int HALVES      = FV_LOOKUP_INPUTS / (2 * LANES); // vectors of 16-bit sums for one row
constexpr int SPAN_COLS   = 256;                            // 256 * 127 fits in 16 bits

// One 16-bit value for each input. A 32-bit lane holds inputs i and i + LANES of its half.
struct alignas(FV_LINE) narrow_sums {
    i16v half[HALVES];
};

struct wide_sums {
    i32v part[2 * HALVES];
};

static_assert(sizeof(narrow_sums) + sizeof(wide_sums) == FV_LOOKUP_ROW_BYTES);

FV_INLINE void transpose(i32v (&rows)[LANES]) {
    __m256i pairs[LANES], quads[LANES];
    FV_UNROLL
    for (int i = 0; i < LANES; i += 2) {
        pairs[i]     = _mm256_unpacklo_epi32(__m256i(rows[i]), __m256i(rows[i + 1]));
        pairs[i + 1] = _mm256_unpackhi_epi32(__m256i(rows[i]), __m256i(rows[i + 1]));
    }
    FV_UNROLL
    for (int i = 0; i < LANES; i += 2) {
        const int from = i / 4 * 4 + i % 4 / 2;
        quads[i]       = _mm256_unpacklo_epi64(pairs[from], pairs[from + 2]);
        quads[i + 1]   = _mm256_unpackhi_epi64(pairs[from], pairs[from + 2]);
    }
    FV_UNROLL
    for (int i = 0; i < 4; ++i) {
        rows[i]     = i32v(_mm256_permute2x128_si256(quads[i], quads[i + 4], 0x20));
        rows[i + 4] = i32v(_mm256_permute2x128_si256(quads[i], quads[i + 4], 0x31));
    }
}

// Writes patterns as byte offsets into a table.
FV_INLINE void store_entries(uint16_t * to, u8v patterns) {
    constexpr uint16_t ENTRY_BYTES = sizeof(narrow_sums);
    // A damaged file's 2-bit field may be 3, which must not lead past the table.
    const __m256i safe = _mm256_min_epu8(__m256i(patterns), _mm256_set1_epi8(PATTERNS - 1));
    store(to, u16v(_mm256_cvtepu8_epi16(_mm256_castsi256_si128(safe))) * ENTRY_BYTES);
    store(to + 2 * LANES, u16v(_mm256_cvtepu8_epi16(_mm256_extracti128_si256(safe, 1))) * ENTRY_BYTES);
}

// Table j of a pass covers its columns j, j + 4, j + 8 and j + 12, which is how strips interleave them.
template <fv_packing P>
void index_patterns(const uint8_t * strips, int n_strips, int cols, uint16_t * index, size_t index_stride) {
    const int n_blocks = cols / FV_BLOCK_COLS;
    for (int block = 0; block < n_blocks; ++block, index += FV_BLOCK_COLS / FV_LOOKUP_COLS * index_stride) {
        for (int strip = 0; strip < n_strips; ++strip) {
            u8v patterns[PARTS] = {};
            each_quad<P, false>(strips + (size_t(strip) * n_blocks + block) * FV_BLOCK_BYTES<P>,
                                [&](int quad, int part, u8v digits) FV_LAMBDA {
                                    patterns[part] = quad % 4 ? triple(patterns[part]) + digits : digits;
                                    if (quad % 4 == 3) {
                                        store_entries(index + quad / 4 * index_stride + strip * FV_LINE + part * WIDTH,
                                                      patterns[part]);
                                    }
                                });
        }
    }
}

// The WIDTH columns from `col`, each with all of its inputs side by side. The last input fills any spare lanes.
void gather_columns(const fv_inputs & x, int col, narrow_sums * columns) {
    for (int half = 0; half < HALVES; ++half) {
        i32v quads[2][LANES];
        FV_UNROLL
        for (int i = 0; i < 2 * LANES; ++i) {
            const int t                 = half * 2 * LANES + i;
            quads[i / LANES][i % LANES] = load<i32v>(x.values + size_t(t < x.count ? t : x.count - 1) * x.cols + col);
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

void fill_table(const narrow_sums * column, narrow_sums * table) {
    for (int half = 0; half < HALVES; ++half) {
        const i16v a = column[0].half[half], b = column[4].half[half], c = column[8].half[half],
                   d = column[12].half[half];

        const i16v first_two[9] = {-a - b, -a, b - a, -b, i16v{}, b, a - b, a, a + b};
        const i16v last_two[9]  = {-c - d, -c, d - c, -d, i16v{}, d, c - d, c, c + d};
        for (int i = 0; i < 9; ++i) {
            FV_UNROLL
            for (int j = 0; j < 9; ++j) {
                table[9 * i + j].half[half] = first_two[i] + last_two[j];
            }
        }
    }
}

// STARTS and ENDS say where the pass lies in its span of 16-bit sums.
template <bool STARTS, bool ENDS>
void add_pass(const narrow_sums * tables, const uint16_t * index, int n_rows, narrow_sums * narrow, wide_sums * wide) {
    _Pragma("GCC unroll 4") for (int row = 0; row < n_rows; ++row, index += PASS_TABLES) {
        i16v sums[HALVES];
        FV_UNROLL
        for (int half = 0; half < HALVES; ++half) {
            sums[half] = STARTS ? i16v{} : narrow[row].half[half];
        }
        FV_UNROLL
        for (int table = 0; table < PASS_TABLES; ++table) {
            // Loads are the bound here, so one brings two offsets.
            const uint32_t offsets = load<uint32_t>(index + table / 2 * 2);
            const char *   entry   = reinterpret_cast<const char *>(tables) + uint16_t(offsets >> 16 * (table % 2));
            FV_UNROLL
            for (int half = 0; half < HALVES; ++half) {
                sums[half] += load<i16v>(entry + table * PATTERNS * sizeof(narrow_sums) + half * WIDTH);
            }
        }
        FV_UNROLL
        for (int half = 0; half < HALVES; ++half) {
            if (ENDS) {
                wide[row].part[2 * half] += i32v(u32v(sums[half]) << 16) >> 16;
                wide[row].part[2 * half + 1] += i32v(sums[half]) >> 16;
            } else {
                narrow[row].half[half] = sums[half];
            }
        }
    }
}

void store_rows(const wide_sums * wide, int n_rows, const fv_inputs & x, float scale, float * y, size_t y_stride) {
    for (int first = 0; first < x.count; first += LANES) {
        for (int row = 0; row < n_rows; row += LANES) {
            i32v sums[LANES];
            FV_UNROLL
            for (int i = 0; i < LANES; ++i) {
                sums[i] = wide[row + i].part[first / LANES];
            }
            transpose(sums);
            FV_UNROLL
            for (int i = 0; i < LANES; ++i) {
                if (first + i < x.count) {
                    store_outputs(sums[i], {x.scales[first + i].step, 0}, scale, y + (first + i) * y_stride + row);
                }
            }
        }
    }
}

void lookup_matmul(const fv_lookup_rows * parts, int n_parts, const fv_inputs * inputs, float * y, size_t y_stride,
                   void * scratch) {
    const auto each_matrix = [&](auto use) FV_LAMBDA {
        for (int i = 0, first = 0; i < n_parts; first += parts[i++].count) {
            use(parts[i], first);
        }
    };
    int n_rows = 0;
    for (int i = 0; i < n_parts; ++i) {
        n_rows += parts[i].count;
    }
    const fv_inputs x      = *inputs;
    auto *          narrow = static_cast<narrow_sums *>(scratch);
    auto *          wide   = reinterpret_cast<wide_sums *>(narrow + n_rows);
    std::memset(wide, 0, n_rows * sizeof *wide);

    narrow_sums columns[WIDTH], tables[PASS_TABLES * PATTERNS];
    for (int col = 0; col < x.cols; col += FV_LOOKUP_COLS) {
        if (col % WIDTH == 0) {
            gather_columns(x, col, columns);
        }
        for (int table = 0; table < PASS_TABLES; ++table) {
            fill_table(columns + col % WIDTH + table, tables + table * PATTERNS);
        }
        const int  next = col + FV_LOOKUP_COLS;
        const bool ends = next % SPAN_COLS == 0 || next == x.cols;
        const auto add  = col % SPAN_COLS == 0 ? add_pass<true, false>
                          : ends               ? add_pass<false, true>
                                               : add_pass<false, false>;
        each_matrix([&](const fv_lookup_rows & rows, int first) {
            add(tables, rows.index + col / FV_LOOKUP_COLS * rows.index_stride, rows.count, narrow + first,
                wide + first);
        });
    }
    each_matrix([&](const fv_lookup_rows & rows, int first) {
        store_rows(wide + first, rows.count, x, rows.scale, y + first, y_stride);
    });
}

constexpr fv_lookup lookup_kernels = {{index_patterns<FV_2BIT>, index_patterns<FV_1P6BIT>}, lookup_matmul};

} // namespace
