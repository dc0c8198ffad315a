// ggml's bits for a batch too. Its tiled product sums as its dot product does, so every input gets block_dot's result.
#pragma once

#include "blocks-x86.h"

namespace {

constexpr int BATCH_ROWS = 4;

// The eight running sums of each of four rows, for one input.
#if FV_ISA == FV_AVX512VNNI

constexpr int BATCH_INPUTS = 8;

// Two rows share a vector.
struct row_sums {
    f32v pairs[2];

    FV_INLINE __m256 of(int r) const {
        const __m512d both = _mm512_castps_pd(pairs[r / 2]);
        return r % 2 ? _mm256_castpd_ps(_mm512_extractf64x4_pd(both, 1)) : _mm512_castps512_ps256(pairs[r / 2]);
    }
};

template <fv_block_type TYPE, int INPUTS>
FV_INLINE void add_block(const uint8_t * const (&blocks)[BATCH_ROWS], const fv_block_input * x, const float * x_scales,
                         size_t stride, row_sums (&sums)[INPUTS]) {
    const __m512 four = _mm512_castps128_ps512(block_scales(blocks, 0));
    u8v          weights[2];
    f32v         scales[2];
    FV_UNROLL
    for (int pair = 0; pair < 2; ++pair) {
        const i32v rows = i32v{0, 0, 0, 0, 0, 0, 0, 0, 1, 1, 1, 1, 1, 1, 1, 1} + 2 * pair;
        scales[pair]    = f32v(_mm512_permutexvar_ps(__m512i(rows), four));
        weights[pair]   = u8v(_mm512_inserti64x4(_mm512_castsi256_si512(raised_weights<TYPE>(blocks[2 * pair])),
                                                 raised_weights<TYPE>(blocks[2 * pair + 1]), 1));
    }
    FV_UNROLL
    for (int t = 0; t < INPUTS; ++t) {
        const u8v  values     = u8v(_mm512_broadcast_i64x4(load<__m256i>(x[t * stride].values)));
        const i32v correction = i32v(_mm512_broadcast_i64x4(load<__m256i>(x[t * stride].correction)));
        FV_UNROLL
        for (int pair = 0; pair < 2; ++pair) {
            i32v products = correction;
            dot(products, weights[pair], values);
            f32v & sum = sums[t].pairs[pair];
            sum = _mm512_fmadd_ps(scales[pair] * x_scales[t * stride], __builtin_convertvector(products, f32v), sum);
        }
    }
}

#else

constexpr int BATCH_INPUTS = 3;

struct row_sums {
    __m256 rows[BATCH_ROWS];

    FV_INLINE __m256 of(int r) const { return rows[r]; }
};

template <fv_block_type TYPE> FV_INLINE __m256 batch_sums(const uint8_t * block, const fv_block_input & x) {
#if FV_ISA == FV_AVXVNNI
    i32v products = load<i32v>(x.correction);
    dot(products, u8v(raised_weights<TYPE>(block)), load<u8v>(x.values));
    return _mm256_cvtepi32_ps(__m256i(products));
#else
    return block_sums<TYPE>(block, x);
#endif
}

template <fv_block_type TYPE, int INPUTS>
FV_INLINE void add_block(const uint8_t * const (&blocks)[BATCH_ROWS], const fv_block_input * x, const float * x_scales,
                         size_t stride, row_sums (&sums)[INPUTS]) {
    const __m128 four = block_scales(blocks, 0);
    float        scales[INPUTS][BATCH_ROWS];
    FV_UNROLL
    for (int t = 0; t < INPUTS; ++t) {
        store(scales[t], _mm_mul_ps(four, _mm_set1_ps(x_scales[t * stride])));
    }
    keep_in_memory(scales);
    FV_UNROLL
    for (int i = 0; i < BATCH_ROWS * INPUTS; ++i) {
        const int r = i / INPUTS, t = i % INPUTS;
        __m256 &  sum = sums[t].rows[r];
        sum           = _mm256_fmadd_ps(_mm256_set1_ps(scales[t][r]), batch_sums<TYPE>(blocks[r], x[t * stride]), sum);
        keep_in_register(sum);
    }
}

#endif

// add_lanes_as_ggml, for four rows at once.
FV_INLINE __m128 row_totals(const row_sums & sums) {
    __m128 fours[BATCH_ROWS];
    FV_UNROLL
    for (int r = 0; r < BATCH_ROWS; ++r) {
        fours[r] = _mm_add_ps(_mm256_extractf128_ps(sums.of(r), 1), _mm256_castps256_ps128(sums.of(r)));
    }
    const __m128 first = _mm_add_ps(_mm_movelh_ps(fours[0], fours[1]), _mm_movehl_ps(fours[1], fours[0]));
    const __m128 last  = _mm_add_ps(_mm_movelh_ps(fours[2], fours[3]), _mm_movehl_ps(fours[3], fours[2]));
    return _mm_add_ps(_mm_shuffle_ps(first, last, 0x88), _mm_shuffle_ps(first, last, 0xdd));
}

template <fv_block_type TYPE, int INPUTS>
FV_OUT_OF_LINE void batch_tile(const uint8_t * rows, int n_blocks, const fv_block_input * x, const float * x_scales,
                               float * y, size_t y_stride) {
    constexpr int BYTES  = FV_BLOCK_TYPE_BYTES[TYPE];
    const size_t  stride = size_t(n_blocks) * BYTES;

    row_sums sums[INPUTS] = {};
    for (int b = 0; b < n_blocks; ++b) {
        const uint8_t * block = rows + b * BYTES;
        prefetch_later_rows<TYPE, BATCH_ROWS>(rows, stride, b * BYTES);
        add_block<TYPE>({block, block + stride, block + 2 * stride, block + 3 * stride}, x + b, x_scales + b, n_blocks,
                        sums);
    }
    FV_UNROLL
    for (int t = 0; t < INPUTS; ++t) {
        store(y + t * y_stride, row_totals(sums[t]));
    }
}

template <fv_block_type TYPE>
void block_batch(const uint8_t * matrix, int n_rows, int n_blocks, const fv_block_input * x, const float * x_scales,
                 int n_inputs, float * y, size_t y_stride) {
    const size_t stride = size_t(n_blocks) * FV_BLOCK_TYPE_BYTES[TYPE];
    const int    whole  = n_rows / BATCH_ROWS * BATCH_ROWS;
    for (int t = 0; t < n_inputs; t += BATCH_INPUTS) {
        const size_t first = size_t(t) * n_blocks;
        with_constant<BATCH_INPUTS>(
            n_inputs - t < BATCH_INPUTS ? n_inputs - t : BATCH_INPUTS, [&](auto count) FV_LAMBDA {
                for (int r = 0; r < whole; r += BATCH_ROWS) {
                    batch_tile<TYPE, decltype(count)::value>(matrix + r * stride, n_blocks, x + first, x_scales + first,
                                                             y + t * y_stride + r, y_stride);
                }
            });
    }
    for (size_t t = 0; whole < n_rows && t < size_t(n_inputs); ++t) {
        block_dot<TYPE>(matrix + whole * stride, nullptr, n_rows - whole, n_blocks, x + t * n_blocks,
                        x_scales + t * n_blocks, y + t * y_stride + whole);
    }
}

[[maybe_unused]] constexpr fv_ggml_products ggml_products = {{block_dot<FV_Q5_0>, block_dot<FV_Q8_0>},
                                                             {block_batch<FV_Q5_0>, block_batch<FV_Q8_0>}};

} // namespace
