// Products with ggml's Q8_0 and Q4_0 rows. Blocks are transposed as they are read, so that a 32-bit lane holds four
// weights of one row, as in a ternary strip. A block's sum is an exact integer, and a row adds its blocks in order.
#pragma once

#include "isa.h"

namespace {

// Sixteen-bit sums can take a block of nibbles but not of bytes, so there a byte goes as two planes of nibbles.
template <fv_block_type TYPE> constexpr int PLANES = TYPE == FV_Q8_0 && DOT_IS_NARROW ? 2 : 1;

// What `dot` is given is a weight plus this.
template <fv_block_type TYPE>
constexpr int WEIGHT_BIAS = TYPE == FV_Q4_0 ? FV_NIBBLE_BIAS : 128 * (DOT_IS_NARROW || DOT_TAKES_ANY_BYTE);

constexpr int BLOCK_QUADS = FV_BLOCK_VALUES / 4;

// Calls use(quad, plane, weights) for one block of LANES rows.
template <fv_block_type TYPE, class F> FV_INLINE void each_block_quad(const uint8_t * block, size_t stride, F use) {
    FV_UNROLL
    for (int half = 0; half < (TYPE == FV_Q8_0 ? 2 : 1); ++half) {
        u8v quads[4];
        load_transposed(block + sizeof(uint16_t) + 16 * half, stride, quads);
        FV_UNROLL
        for (int i = 0; i < 4; ++i) {
            const u8v bytes = TYPE == FV_Q8_0 ? quads[i] ^ uint8_t(WEIGHT_BIAS<TYPE>) : quads[i];
            if constexpr (TYPE == FV_Q4_0) {
                use(i, 0, bytes & 15);
                use(4 + i, 0, shift_bytes<4>(bytes) & 15);
            } else if constexpr (PLANES<TYPE> == 2) {
                use(4 * half + i, 0, bytes & 15);
                use(4 * half + i, 1, shift_bytes<4>(bytes) & 15);
            } else {
                use(4 * half + i, 0, bytes);
            }
        }
    }
}

FV_INLINE f32v block_scales(const uint8_t * block, size_t stride) {
    typedef uint16_t halves __attribute__((vector_size(WIDTH / 2)));

    halves scales = {};
    FV_UNROLL
    for (int r = 0; r < LANES; ++r) {
        scales[r] = load<uint16_t>(block + r * stride);
    }
    uint16_t stored[LANES];
    store(stored, scales);
    return load_halves(stored);
}

// The rows are read side by side, so each block fetches its share of those that follow, in their own order.
template <fv_block_type TYPE> FV_INLINE void prefetch_rows(const uint8_t * rows, size_t stride, int block) {
    constexpr int BYTES = LANES * FV_BLOCK_TYPE_BYTES[TYPE];
    FV_UNROLL
    for (int at = 0; at < BYTES; at += FV_LINE) {
        prefetch(rows, 2 * LANES * stride + block * BYTES + at);
    }
}

FV_INLINE void add_scaled(f32v & sums, i32v total, f32v scales, float step) {
    sums += __builtin_convertvector(total, f32v) * (scales * step);
}

template <fv_block_type TYPE>
FV_INLINE void add_block(f32v & sums, const accumulator * planes, f32v scales, const fv_row_scale & input) {
    i32v total = widen(planes[PLANES<TYPE> - 1]);
    if constexpr (PLANES<TYPE> == 2) {
        total = i32v(u32v(total - input.sum) << 4) + widen(planes[0]);
    } else {
        total -= WEIGHT_BIAS<TYPE> / FV_NIBBLE_BIAS * (input.sum + i32v{});
    }
    add_scaled(sums, total, scales, input.step);
}

template <fv_block_type TYPE, int INPUTS>
FV_INLINE void direct_rows(const uint8_t * rows, const fv_inputs & x, float * y, size_t y_stride) {
    const int    n_blocks = x.cols / FV_BLOCK_VALUES;
    const size_t cols = x.cols, stride = size_t(n_blocks) * FV_BLOCK_TYPE_BYTES[TYPE];

    f32v sums[INPUTS] = {};
    for (int b = 0; b < n_blocks; ++b) {
        const uint8_t * block = rows + b * FV_BLOCK_TYPE_BYTES[TYPE];
        prefetch_rows<TYPE>(rows, stride, b);
        accumulator acc[INPUTS][PLANES<TYPE>] = {};
        each_block_quad<TYPE>(block, stride, [&](int quad, int plane, u8v weights) FV_LAMBDA {
            FV_UNROLL
            for (int t = 0; t < INPUTS; ++t) {
                dot(acc[t][plane], weights, splat_quad(x.values + t * cols + b * FV_BLOCK_VALUES + 4 * quad));
            }
        });
        const f32v scales = block_scales(block, stride);
        FV_UNROLL
        for (int t = 0; t < INPUTS; ++t) {
            add_block<TYPE>(sums[t], acc[t], scales, x.scales[t * n_blocks + b]);
        }
    }
    FV_UNROLL
    for (int t = 0; t < INPUTS; ++t) {
        store(y + t * y_stride, sums[t]);
    }
}

// Up to `most` of the inputs, from `first`.
FV_INLINE fv_inputs some_inputs(const fv_inputs & x, int first, int most) {
    return {x.values + size_t(first) * x.cols, x.scales + first * (x.cols / FV_BLOCK_VALUES), x.cols,
            x.count - first < most ? x.count - first : most};
}

// One block of VECTORS times LANES rows, ready to multiply.
template <fv_block_type TYPE, int VECTORS> struct unpacked_block {
    f32v scales[VECTORS];
    u8v  weights[BLOCK_QUADS][VECTORS][PLANES<TYPE>];
};

template <fv_block_type TYPE, int VECTORS, int INPUTS>
FV_OUT_OF_LINE void block_tile(const unpacked_block<TYPE, VECTORS> * blocks, const fv_inputs x, float * y,
                               size_t y_stride) {
    const int    n_blocks = x.cols / FV_BLOCK_VALUES;
    const size_t cols     = x.cols;

    f32v sums[INPUTS][VECTORS] = {};
    for (int b = 0; b < n_blocks; ++b) {
        keep_in_memory(sums);
        accumulator acc[INPUTS][VECTORS][PLANES<TYPE>] = {};
        FV_UNROLL
        for (int quad = 0; quad < BLOCK_QUADS; ++quad) {
            u8v weights[VECTORS * PLANES<TYPE>];
            FV_UNROLL
            for (int i = 0; i < VECTORS * PLANES<TYPE>; ++i) {
                weights[i] = blocks[b].weights[quad][i / PLANES<TYPE>][i % PLANES<TYPE>];
                keep_in_register(weights[i]);
            }
            FV_UNROLL
            for (int t = 0; t < INPUTS; ++t) {
                const u8v values = splat_quad(x.values + t * cols + b * FV_BLOCK_VALUES + 4 * quad);
                FV_UNROLL
                for (int i = 0; i < VECTORS * PLANES<TYPE>; ++i) {
                    dot(acc[t][i / PLANES<TYPE>][i % PLANES<TYPE>], weights[i], values);
                }
            }
        }
        FV_UNROLL
        for (int i = 0; i < INPUTS * VECTORS; ++i) {
            const int t = i / VECTORS, v = i % VECTORS;
            add_block<TYPE>(sums[t][v], acc[t][v], blocks[b].scales[v], x.scales[t * n_blocks + b]);
        }
    }
    FV_UNROLL
    for (int i = 0; i < INPUTS * VECTORS; ++i) {
        store(y + i / VECTORS * y_stride + i % VECTORS * LANES, sums[i / VECTORS][i % VECTORS]);
    }
}

template <fv_block_type TYPE, int VECTORS>
void tiled_rows(const uint8_t * rows, const fv_inputs & x, float * y, size_t y_stride, void * scratch) {
    static_assert(sizeof(unpacked_block<TYPE, VECTORS>) <= FV_BLOCK_SCRATCH_BYTES);

    const int    n_blocks = x.cols / FV_BLOCK_VALUES;
    const size_t stride   = size_t(n_blocks) * FV_BLOCK_TYPE_BYTES[TYPE];
    auto *       blocks   = static_cast<unpacked_block<TYPE, VECTORS> *>(scratch);
    for (int v = 0; v < VECTORS; ++v, rows += LANES * stride) {
        for (int b = 0; b < n_blocks; ++b) {
            const uint8_t * block = rows + b * FV_BLOCK_TYPE_BYTES[TYPE];
            prefetch_rows<TYPE>(rows, stride, b);
            blocks[b].scales[v] = block_scales(block, stride);
            each_block_quad<TYPE>(block, stride, [&](int quad, int plane, u8v weights) FV_LAMBDA {
                blocks[b].weights[quad][v][plane] = weights;
            });
        }
    }
    for (int t = 0; t < x.count; t += TILE_INPUTS) {
        const fv_inputs tile = some_inputs(x, t, TILE_INPUTS);
        with_constant<TILE_INPUTS>(tile.count, [&](auto inputs) FV_LAMBDA {
            block_tile<TYPE, VECTORS, decltype(inputs)::value>(blocks, tile, y + t * y_stride, y_stride);
        });
    }
}

template <fv_block_type TYPE>
void tiled_matmul(const uint8_t * rows, int n_rows, const fv_inputs & x, float * y, size_t y_stride, void * scratch) {
    constexpr int VECTORS = TILE_STRIPS * PARTS / PLANES<TYPE>;
    constexpr int FEWEST  = VECTORS > PARTS ? 1 : VECTORS; // only tiles of several strips can leave a remainder

    const size_t stride = size_t(x.cols / FV_BLOCK_VALUES) * FV_BLOCK_TYPE_BYTES[TYPE];
    for (int r = 0; r < n_rows;) {
        const bool whole = n_rows - r >= VECTORS * LANES;
        (whole ? tiled_rows<TYPE, VECTORS> : tiled_rows<TYPE, FEWEST>)(rows + r * stride, x, y + r, y_stride, scratch);
        r += whole ? VECTORS * LANES : LANES;
    }
}

template <fv_block_type TYPE>
void block_matmul(const uint8_t * rows, int n_rows, const fv_inputs * inputs, float * y, size_t y_stride,
                  void * scratch) {
    const fv_inputs x = *inputs;
    if (x.count > FV_DIRECT_BLOCKS) {
        return tiled_matmul<TYPE>(rows, n_rows, x, y, y_stride, scratch);
    }
    const size_t stride = size_t(x.cols / FV_BLOCK_VALUES) * FV_BLOCK_TYPE_BYTES[TYPE];
    for (int r = 0; r < n_rows; r += LANES) {
        with_constant<FV_DIRECT_BLOCKS>(x.count, [&](auto count) FV_LAMBDA {
            direct_rows<TYPE, decltype(count)::value>(rows + r * stride, x, y + r, y_stride);
        });
    }
}

} // namespace
