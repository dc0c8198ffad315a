// Rows of ggml's Q5_0 and Q8_0 blocks, with the same sums in the same order as ggml's AVX2 code, and so the same bits.
// That code is bound by arithmetic on older cores: it converts both scales and fixes up signs anew for every block.
#pragma once

#include "isa.h"

namespace {

// Weights as they are stored, 16 too high.
FV_INLINE __m256i five_bit_weights(const uint8_t * block) {
    const __m256i nibbles =
        _mm256_srlv_epi64(_mm256_broadcastsi128_si256(load<__m128i>(block + 6)), _mm256_setr_epi64x(0, 0, 4, 4));
    const __m256i bytes =
        _mm256_shuffle_epi8(_mm256_set1_epi32(load<int32_t>(block + 2)),
                            _mm256_setr_epi64x(0, 0x0101010101010101, 0x0202020202020202, 0x0303030303030303));
    const __m256i bits = _mm256_and_si256(bytes, _mm256_set1_epi64x(int64_t(0x8040201008040201)));
    // The top bit makes its byte negative, so its 16 is given as -16.
    const __m256i fifths = _mm256_sign_epi8(_mm256_set1_epi64x(int64_t(0xf010101010101010)), bits);
    return _mm256_or_si256(_mm256_and_si256(nibbles, _mm256_set1_epi8(15)), fifths);
}

template <fv_block_type TYPE> FV_INLINE __m256 block_sums(const uint8_t * block, const fv_block_input & x) {
    const __m256i values = load<__m256i>(x.values), ones = _mm256_set1_epi16(1);
    if constexpr (TYPE == FV_Q5_0) {
        const __m256i pairs = _mm256_maddubs_epi16(five_bit_weights(block), values);
        return _mm256_cvtepi32_ps(_mm256_sub_epi32(_mm256_madd_epi16(pairs, ones), load<__m256i>(x.excess)));
    } else {
        const __m256i weights = load<__m256i>(block + 2);
        const __m256i pairs   = _mm256_maddubs_epi16(_mm256_abs_epi8(weights), _mm256_sign_epi8(values, weights));
        return _mm256_cvtepi32_ps(_mm256_madd_epi16(pairs, ones));
    }
}

FV_INLINE float add_lanes_as_ggml(__m256 sums) {
    const __m128 four = _mm_add_ps(_mm256_extractf128_ps(sums, 1), _mm256_castps256_ps128(sums));
    const __m128 two  = _mm_add_ps(four, _mm_movehl_ps(four, four));
    return _mm_cvtss_f32(_mm_add_ss(two, _mm_movehdup_ps(two)));
}

// A row's sum is one long chain, so several rows go side by side.
template <fv_block_type TYPE, int ROWS>
FV_INLINE void block_rows(const uint8_t * rows, int n_blocks, const fv_block_input * x, const float * x_scales,
                          float * y) {
    constexpr int BYTES  = FV_BLOCK_TYPE_BYTES[TYPE];
    const size_t  stride = size_t(n_blocks) * BYTES;

    __m256 sums[ROWS] = {};
    for (int b = 0; b < n_blocks; ++b) {
        const uint8_t * block  = rows + b * BYTES;
        uint64_t        halves = 0;
        FV_UNROLL
        for (int r = 0; r < ROWS; ++r) {
            halves |= uint64_t(load<uint16_t>(block + r * stride)) << 16 * r;
        }
        FV_UNROLL
        for (int at = 0; at < ROWS * BYTES; at += FV_LINE) {
            prefetch_ahead(rows + ROWS * (stride + b * BYTES) + at);
        }
        const __m128 four = _mm_mul_ps(_mm_cvtph_ps(_mm_cvtsi64_si128(int64_t(halves))), _mm_set1_ps(x_scales[b]));
        float        scales[4];
        store(scales, four);
        asm("" : "+m"(scales)); // a broadcast from memory leaves the shuffle unit free
        FV_UNROLL
        for (int r = 0; r < ROWS; ++r) {
            sums[r] = _mm256_fmadd_ps(_mm256_set1_ps(scales[r]), block_sums<TYPE>(block + r * stride, x[b]), sums[r]);
        }
    }
    FV_UNROLL
    for (int r = 0; r < ROWS; ++r) {
        y[r] = add_lanes_as_ggml(sums[r]);
    }
}

template <fv_block_type TYPE>
void block_dot(const uint8_t * rows, int n_rows, int n_blocks, const fv_block_input * x, const float * x_scales,
               float * y) {
    const size_t stride = size_t(n_blocks) * FV_BLOCK_TYPE_BYTES[TYPE];
    int          r      = 0;
    for (; r + 4 <= n_rows; r += 4) {
        block_rows<TYPE, 4>(rows + r * stride, n_blocks, x, x_scales, y + r);
    }
    for (; r < n_rows; ++r) {
        block_rows<TYPE, 1>(rows + r * stride, n_blocks, x, x_scales, y + r);
    }
}

} // namespace
