// Q8_0 and Q4_0 products where AVX2 has a quicker way than the shared one. The bits are the same.
#pragma once

#include "vector-blocks.h"

namespace {

static_assert(WIDTH == 32);

// Sixteen bytes of a row, and of the row four below.
FV_INLINE __m256i load_two_rows(const uint8_t * from, size_t stride) {
    return _mm256_inserti128_si256(_mm256_castsi128_si256(load<__m128i>(from)), load<__m128i>(from + 4 * stride), 1);
}

// Folds two vectors of 32-bit lanes into one. Twice over, that leaves one lane for each of LANES rows.
template <class V> FV_INLINE V fold_pairs(V a, V b) {
    return V(_mm256_unpacklo_epi32(__m256i(a), __m256i(b))) + V(_mm256_unpackhi_epi32(__m256i(a), __m256i(b)));
}

template <class V> FV_INLINE V fold_quads(V a, V b) {
    return V(_mm256_unpacklo_epi64(__m256i(a), __m256i(b))) + V(_mm256_unpackhi_epi64(__m256i(a), __m256i(b)));
}

// Partial sums of one block for two rows: in 32 bits for Q8_0, and in 16 with the bias left in for Q4_0.
template <fv_block_type TYPE> FV_INLINE auto two_row_sums(const uint8_t * weights, size_t stride, const int8_t * x) {
    const auto values = [&](int half) FV_LAMBDA { return _mm256_broadcastsi128_si256(load<__m128i>(x + 16 * half)); };
    if constexpr (TYPE == FV_Q8_0) {
        // The signs move to the inputs, which are never -128.
        const auto products = [&](int half) FV_LAMBDA {
            const __m256i bytes = load_two_rows(weights + 16 * half, stride);
            return widen(u16v(_mm256_maddubs_epi16(_mm256_abs_epi8(bytes), _mm256_sign_epi8(values(half), bytes))));
        };
        return products(0) + products(1);
    } else {
        const u8v bytes = u8v(load_two_rows(weights, stride));
        return u16v(_mm256_maddubs_epi16(__m256i(bytes & 15), values(0))) +
               u16v(_mm256_maddubs_epi16(__m256i(shift_bytes<4>(bytes) & 15), values(1)));
    }
}

// With few inputs, transposing the sums costs less than transposing the weights.
template <fv_block_type TYPE, int INPUTS>
FV_INLINE void folded_rows(const uint8_t * rows, const fv_inputs & x, float * y, size_t y_stride) {
    const int    n_blocks = x.cols / FV_BLOCK_VALUES;
    const size_t cols = x.cols, stride = size_t(n_blocks) * FV_BLOCK_TYPE_BYTES[TYPE];

    f32v sums[INPUTS] = {};
    for (int b = 0; b < n_blocks; ++b) {
        const uint8_t * block = rows + b * FV_BLOCK_TYPE_BYTES[TYPE];
        prefetch_rows<TYPE>(rows, stride, b);

        decltype(two_row_sums<TYPE>(block, stride, x.values)) folded[INPUTS][2];
        FV_UNROLL
        for (int i = 0; i < 2 * INPUTS; ++i) {
            const uint8_t * weights        = block + sizeof(uint16_t) + i / INPUTS * 2 * stride;
            const int8_t *  values         = x.values + i % INPUTS * cols + b * FV_BLOCK_VALUES;
            folded[i % INPUTS][i / INPUTS] = fold_pairs(two_row_sums<TYPE>(weights, stride, values),
                                                        two_row_sums<TYPE>(weights + stride, stride, values));
        }
        const f32v scales = block_scales(block, stride);
        FV_UNROLL
        for (int t = 0; t < INPUTS; ++t) {
            const auto           total = fold_quads(folded[t][0], folded[t][1]);
            const fv_row_scale & input = x.scales[t * n_blocks + b];
            if constexpr (TYPE == FV_Q8_0) {
                add_scaled(sums[t], total, scales, input.step);
            } else {
                add_block<TYPE>(sums[t], &total, scales, input);
            }
        }
    }
    FV_UNROLL
    for (int t = 0; t < INPUTS; ++t) {
        store(y + t * y_stride, sums[t]);
    }
}

// Many inputs multiply Q8_0 as 16-bit words. That takes as many instructions as two planes of nibbles, but nothing
// to join the planes or to remove a bias.
constexpr int FEWEST_WORD_INPUTS = 12; // that pay for the longer unpacking
constexpr int WORD_INPUTS        = 6;  // times PARTS sums, plus their operands: all sixteen registers
constexpr int WORD_STRIPS        = 4;  // that share one widening of the inputs
constexpr int BLOCK_PAIRS        = FV_BLOCK_VALUES / 2;

// One block of a strip. A 32-bit lane holds two weights of a row.
struct word_block {
    f32v scales[PARTS];
    i16v weights[BLOCK_PAIRS][PARTS];
};

struct word_inputs {
    i16v values[WORD_INPUTS][FV_BLOCK_VALUES / (2 * LANES)];
};

static_assert(WORD_STRIPS * sizeof(word_block) + sizeof(word_inputs) <= FV_BLOCK_SCRATCH_BYTES);

// Of each four bytes, the even ones make a pair and the odd ones another.
FV_INLINE i16v even_bytes(u8v bytes) {
    return i16v(u16v(bytes) << 8) >> 8;
}

FV_INLINE i16v odd_bytes(u8v bytes) {
    return i16v(bytes) >> 8;
}

void widen_strip(const uint8_t * rows, int n_blocks, word_block * blocks) {
    const size_t stride = size_t(n_blocks) * FV_BLOCK_TYPE_BYTES[FV_Q8_0];
    for (int part = 0; part < PARTS; ++part, rows += LANES * stride) {
        for (int b = 0; b < n_blocks; ++b) {
            const uint8_t * block = rows + b * FV_BLOCK_TYPE_BYTES[FV_Q8_0];
            prefetch_rows<FV_Q8_0>(rows, stride, b);
            blocks[b].scales[part] = block_scales(block, stride);
            FV_UNROLL
            for (int half = 0; half < 2; ++half) {
                u8v quads[4];
                load_transposed(block + sizeof(uint16_t) + 16 * half, stride, quads);
                FV_UNROLL
                for (int i = 0; i < 4; ++i) {
                    blocks[b].weights[4 * half + i][part]               = even_bytes(quads[i]);
                    blocks[b].weights[BLOCK_QUADS + 4 * half + i][part] = odd_bytes(quads[i]);
                }
            }
        }
    }
}

void widen_inputs(const fv_inputs & x, word_inputs * blocks) {
    for (int t = 0; t < x.count; ++t) {
        for (int b = 0; b < x.cols / FV_BLOCK_VALUES; ++b) {
            const u8v bytes        = load<u8v>(x.values + size_t(t) * x.cols + b * FV_BLOCK_VALUES);
            blocks[b].values[t][0] = even_bytes(bytes);
            blocks[b].values[t][1] = odd_bytes(bytes);
        }
    }
}

template <int INPUTS>
FV_OUT_OF_LINE void word_tile(const word_block * blocks, const word_inputs * inputs, const fv_row_scale * scales,
                              int n_blocks, float * y, size_t y_stride) {
    f32v sums[INPUTS][PARTS] = {};
    for (int b = 0; b < n_blocks; ++b) {
        keep_in_memory(sums);
        i32v acc[INPUTS][PARTS] = {};
        FV_UNROLL
        for (int pair = 0; pair < BLOCK_PAIRS; ++pair) {
            i16v weights[PARTS];
            FV_UNROLL
            for (int part = 0; part < PARTS; ++part) {
                weights[part] = blocks[b].weights[pair][part];
                keep_in_register(weights[part]);
            }
            FV_UNROLL
            for (int t = 0; t < INPUTS; ++t) {
                const u8v values = splat_quad(reinterpret_cast<const int8_t *>(inputs[b].values[t]) + 4 * pair);
                FV_UNROLL
                for (int part = 0; part < PARTS; ++part) {
                    acc[t][part] += i32v(_mm256_madd_epi16(__m256i(weights[part]), __m256i(values)));
                    keep_in_register(acc[t][part]);
                }
            }
        }
        FV_UNROLL
        for (int i = 0; i < INPUTS * PARTS; ++i) {
            const int t = i / PARTS, part = i % PARTS;
            add_scaled(sums[t][part], acc[t][part], blocks[b].scales[part], scales[t * n_blocks + b].step);
        }
    }
    FV_UNROLL
    for (int i = 0; i < INPUTS * PARTS; ++i) {
        store(y + i / PARTS * y_stride + i % PARTS * LANES, sums[i / PARTS][i % PARTS]);
    }
}

void word_matmul(const uint8_t * rows, int n_rows, const fv_inputs & x, float * y, size_t y_stride, void * scratch) {
    const int    n_blocks    = x.cols / FV_BLOCK_VALUES;
    const size_t strip_bytes = size_t(n_blocks) * FV_BLOCK_TYPE_BYTES[FV_Q8_0] * FV_STRIP_ROWS;

    auto * blocks = static_cast<word_block *>(scratch);
    auto * inputs = reinterpret_cast<word_inputs *>(blocks + WORD_STRIPS * n_blocks);
    for (int left = n_rows / FV_STRIP_ROWS; left > 0; left -= WORD_STRIPS) {
        const int n_strips = left < WORD_STRIPS ? left : WORD_STRIPS;
        for (int s = 0; s < n_strips; ++s, rows += strip_bytes) {
            widen_strip(rows, n_blocks, blocks + s * n_blocks);
        }
        for (int t = 0; t < x.count; t += WORD_INPUTS) {
            const fv_inputs tile = some_inputs(x, t, WORD_INPUTS);
            widen_inputs(tile, inputs);
            for (int s = 0; s < n_strips; ++s) {
                with_constant<WORD_INPUTS>(tile.count, [&](auto count) FV_LAMBDA {
                    word_tile<decltype(count)::value>(blocks + s * n_blocks, inputs, tile.scales, n_blocks,
                                                      y + t * y_stride + s * FV_STRIP_ROWS, y_stride);
                });
            }
        }
        y += n_strips * FV_STRIP_ROWS;
    }
}

template <fv_block_type TYPE>
void avx2_block_matmul(const uint8_t * rows, int n_rows, const fv_inputs * inputs, float * y, size_t y_stride,
                       void * scratch) {
    const fv_inputs x = *inputs;
    if (x.count <= FV_DIRECT_BLOCKS) {
        const size_t stride = size_t(x.cols / FV_BLOCK_VALUES) * FV_BLOCK_TYPE_BYTES[TYPE];
        for (int r = 0; r < n_rows; r += LANES) {
            with_constant<FV_DIRECT_BLOCKS>(x.count, [&](auto count) FV_LAMBDA {
                folded_rows<TYPE, decltype(count)::value>(rows + r * stride, x, y + r, y_stride);
            });
        }
    } else if (TYPE == FV_Q8_0 && x.count >= FEWEST_WORD_INPUTS) {
        word_matmul(rows, n_rows, x, y, y_stride, scratch);
    } else {
        tiled_matmul<TYPE>(rows, n_rows, x, y, y_stride, scratch);
    }
}

} // namespace
