// The matmul of our ternary formats. An input has one step, so sums are exact integers. A 32-bit lane holds four
// weights of one row, so a vector feeds LANES outputs and no sum is ever horizontal.
#pragma once

#include "../formats/format.h"
#include "rows.h"

namespace {

constexpr int STRIP_COLS = strip_format::STRIP_COLS;

template <class Format> constexpr int STRIP_BLOCK_BYTES = FV_STRIP_ROWS * Format::FORMAT.block_bytes;

constexpr int padded_cols(int n_cols) {
    return (n_cols + STRIP_COLS - 1) / STRIP_COLS * STRIP_COLS;
}

// An encoded input is this, padded to a line, and then its values.
struct row_scale {
    float   step;
    int32_t sum; // of the values: removes the +1 that weights are stored with
};

struct strip_inputs {
    const uint8_t * first;
    size_t          stride;
    int             cols;

    FV_INLINE row_scale      scale(int t) const { return load<row_scale>(first + t * stride); }
    FV_INLINE const int8_t * values(int t) const {
        return reinterpret_cast<const int8_t *>(first + t * stride + FV_LINE);
    }
    FV_INLINE strip_inputs from(int t) const { return {first + t * stride, stride, cols}; }
};

FV_INLINE strip_inputs inputs_of(const fv_matmul_task & task) {
    return {task.inputs, task.input_stride, padded_cols(task.n_cols)};
}

size_t row_input_bytes(int n_cols) {
    return FV_LINE + padded_cols(n_cols);
}

void encode_row(const float * x, int n, void * encoded) {
    const float peak = largest_magnitude(x, n), step = (peak < FV_MIN_ROW_PEAK ? FV_MIN_ROW_PEAK : peak) / 127;
    const float per_step = 1 / step;

    int8_t * values = static_cast<int8_t *>(encoded) + FV_LINE;
    std::memset(values + n, 0, padded_cols(n) - n);
    u32v sums = {};
    each_part(n, [&](auto part) FV_LAMBDA {
        const i32v some = rounded(part.get(x) * per_step);
        sums += u32v(some);
        store_bytes_narrowed(values + part.at, some);
    });
    uint32_t sum = 0;
    for (int i = 0; i < LANES; ++i) {
        sum += sums[i];
    }
    store(encoded, row_scale{step, int32_t(sum)});
}

// Columns that a 16-bit accumulator can take: 64 additions of at most 2 * 2 * 127.
constexpr int NARROW_SPAN = 256;

FV_INLINE size_t span_end(size_t col, size_t cols, size_t span) {
    return DOT_IS_NARROW && col + span < cols ? col + span : cols;
}

FV_INLINE void prefetch_block(const uint8_t * block) {
    FV_UNROLL
    for (int line = 0; line < 4; ++line) {
        prefetch_ahead(block + line * FV_LINE);
    }
}

FV_INLINE void store_outputs(i32v sums, row_scale input, float scale, float * y) {
    store(y, __builtin_convertvector(sums - input.sum, f32v) * (input.step * scale));
}

template <class Format, int INPUTS>
FV_INLINE void strip_dot(const uint8_t * block, const strip_inputs & x, float scale, float * y, size_t y_stride) {
    // Few inputs need extra accumulators to hide the dot product's latency; masking then comes free.
    constexpr int  CHAINS = INPUTS * PARTS == 1 ? 4 : INPUTS * PARTS <= 4 ? 2 : 1;
    constexpr bool MASKED = !Format::HAS_FRACTIONS && CHAINS > 1;

    const size_t cols                = x.cols;
    i32v         sums[INPUTS][PARTS] = {};
    for (size_t col = 0; col < cols;) {
        accumulator acc[INPUTS][PARTS][CHAINS] = {};
        for (const size_t end = span_end(col, cols, MASKED ? NARROW_SPAN / 2 : NARROW_SPAN); col < end;
             col += STRIP_COLS, block += STRIP_BLOCK_BYTES<Format>) {
            prefetch_block(block);
            Format::template each_quad<MASKED>(block, [&](int quad, int part, u8v digits) FV_LAMBDA {
                FV_UNROLL
                for (int t = 0; t < INPUTS; ++t) {
                    dot(acc[t][part][quad % CHAINS], digits, load_quad(x.values(t) + col + quad * 4));
                }
            });
        }
        FV_UNROLL
        for (int i = 0; i < INPUTS * PARTS * CHAINS; ++i) {
            const int t = i / (PARTS * CHAINS), part = i / CHAINS % PARTS, chain = i % CHAINS;
            sums[t][part] += widen(acc[t][part][chain]) >> (MASKED && chain % 2 ? 2 : 0);
        }
    }
    FV_UNROLL
    for (int i = 0; i < INPUTS * PARTS; ++i) {
        const int t = i / PARTS, part = i % PARTS;
        store_outputs(sums[t][part], x.scale(t), scale, y + t * y_stride + part * LANES);
    }
}

// Where `dot` takes whole unsigned bytes, 1.6-bit digits need no extracting:
// 256 * digit = 3 * fraction - next fraction, and both sides can be summed on their own.
template <class Format>
FV_INLINE void fraction_strip_dot(const uint8_t * block, const strip_inputs & x, float scale, float * y) {
    constexpr int CHAINS = 4 / PARTS;

    accumulator before[PARTS][CHAINS] = {}, after[PARTS][CHAINS] = {};
    for (int col = 0; col < x.cols; col += STRIP_COLS, block += STRIP_BLOCK_BYTES<Format>) {
        prefetch_block(block);
        Format::template each_fraction<0>(block, [&](int quad, int part, u8v fraction) FV_LAMBDA {
            const auto values = load_quad(x.values(0) + col + quad * 4);
            dot(before[part][quad % CHAINS], fraction, values);
            dot(after[part][quad % CHAINS], triple(fraction), values);
        });
    }
    FV_UNROLL
    for (int part = 0; part < PARTS; ++part) {
        u32v sums = {};
        FV_UNROLL
        for (int chain = 0; chain < CHAINS; ++chain) {
            sums += 3 * u32v(widen(before[part][chain])) - u32v(widen(after[part][chain]));
        }
        store_outputs(i32v(sums) >> 8, x.scale(0), scale, y + part * LANES);
    }
}

// Inputs past what the registers hold read the strip again, from the cache.
constexpr int DIRECT_INPUTS = 8, ONE_PASS_INPUTS = PARTS == 1 ? DIRECT_INPUTS : DIRECT_INPUTS / 2;

template <class Format> FV_OUT_OF_LINE void dot_strips(const fv_matmul_task & given) {
    const fv_matmul_task task = given;
    const strip_inputs   all  = inputs_of(task);
    for (int r = 0; r < task.n_rows; r += FV_STRIP_ROWS) {
        const uint8_t * block = task.rows + r * task.row_stride;
        for (int t = 0; t < task.n_inputs; t += ONE_PASS_INPUTS) {
            float * y = task.y + t * task.y_stride + r;
            with_constant<ONE_PASS_INPUTS>(smaller(task.n_inputs - t, ONE_PASS_INPUTS), [&](auto some) FV_LAMBDA {
                constexpr int INPUTS = decltype(some)::value;
                if constexpr (Format::HAS_FRACTIONS && INPUTS == 1 && DOT_TAKES_ANY_BYTE) {
                    fraction_strip_dot<Format>(block, all.from(t), task.scale, y);
                } else {
                    strip_dot<Format, INPUTS>(block, all.from(t), task.scale, y, task.y_stride);
                }
            });
        }
    }
}

// To a byte for each weight: [strip][col / 4][row][col % 4].
template <class Format> FV_OUT_OF_LINE void unpack_strips(const uint8_t * block, int n_blocks, uint8_t * digits) {
    for (; n_blocks > 0; --n_blocks) {
        prefetch_block(block);
        Format::template each_quad<false>(block, [&](int quad, int part, u8v value) FV_LAMBDA {
            store(digits + quad * FV_LINE + part * WIDTH, value);
        });
        block += STRIP_BLOCK_BYTES<Format>;
        digits += FV_STRIP_ROWS * STRIP_COLS;
    }
}

// Multiplies columns [col, end) and calls use(input, vector, sums) for each of the tile's accumulators.
template <int VECTORS, int INPUTS, class F>
FV_INLINE void digit_span(const uint8_t * digits, const strip_inputs & x, size_t col, size_t end, F use) {
    const size_t cols                 = x.cols;
    accumulator  acc[INPUTS][VECTORS] = {};
    do {
        u8v weights[VECTORS];
        FV_UNROLL
        for (int v = 0; v < VECTORS; ++v) {
            weights[v] = load<u8v>(digits + (v / PARTS * cols + col) * FV_STRIP_ROWS + v % PARTS * WIDTH);
        }
        FV_UNROLL
        for (int t = 0; t < INPUTS; ++t) {
            const auto values = load_quad(x.values(t) + col);
            FV_UNROLL
            for (int v = 0; v < VECTORS; ++v) {
                dot(acc[t][v], weights[v], values);
            }
        }
    } while ((col += 4) < end);
    FV_UNROLL
    for (int i = 0; i < INPUTS * VECTORS; ++i) {
        use(i / VECTORS, i % VECTORS, widen(acc[i / VECTORS][i % VECTORS]));
    }
}

template <int STRIPS, int INPUTS>
void digit_tile(const uint8_t * digits, const strip_inputs x, float scale, float * y, size_t y_stride) {
    constexpr int VECTORS = STRIPS * PARTS;

    i32v   earlier[INPUTS][VECTORS] = {};
    size_t col                      = 0;
    for (; DOT_IS_NARROW && col + NARROW_SPAN < size_t(x.cols); col += NARROW_SPAN) {
        digit_span<VECTORS, INPUTS>(digits, x, col, col + NARROW_SPAN,
                                    [&](int t, int v, i32v sums) FV_LAMBDA { earlier[t][v] += sums; });
    }
    digit_span<VECTORS, INPUTS>(digits, x, col, x.cols, [&](int t, int v, i32v sums) FV_LAMBDA {
        store_outputs(DOT_IS_NARROW ? earlier[t][v] + sums : sums, x.scale(t), scale, y + t * y_stride + v * LANES);
    });
}

// The strips of one tile, or a single one.
void multiply_digits(const fv_matmul_task & task, strip_inputs all, int first_row, bool is_tile) {
    for (int t = 0; t < task.n_inputs; t += TILE_INPUTS) {
        with_constant<TILE_INPUTS>(smaller(task.n_inputs - t, TILE_INPUTS), [&](auto inputs) FV_LAMBDA {
            constexpr int INPUTS = decltype(inputs)::value;
            (is_tile ? digit_tile<TILE_STRIPS, INPUTS>
                     : digit_tile<1, INPUTS>)(static_cast<uint8_t *>(task.scratch), all.from(t), task.scale,
                                              task.y + t * task.y_stride + first_row, task.y_stride);
        });
    }
}

size_t digit_bytes(int n_cols) {
    return size_t(TILE_STRIPS) * FV_STRIP_ROWS * padded_cols(n_cols);
}

template <class Format> void multiply_strips(const fv_matmul_task * task) {
    // The digits of fractions cost too much to extract twice.
    if (task->n_inputs <= (Format::HAS_FRACTIONS ? ONE_PASS_INPUTS : DIRECT_INPUTS)) {
        return dot_strips<Format>(*task);
    }
    const strip_inputs all = inputs_of(*task);
    for (int r = 0; r < task->n_rows;) {
        const int n_strips = task->n_rows - r >= TILE_STRIPS * FV_STRIP_ROWS ? TILE_STRIPS : 1;
        unpack_strips<Format>(task->rows + r * task->row_stride, n_strips * all.cols / STRIP_COLS,
                              static_cast<uint8_t *>(task->scratch));
        multiply_digits(*task, all, r, n_strips == TILE_STRIPS);
        r += n_strips * FV_STRIP_ROWS;
    }
}

} // namespace
