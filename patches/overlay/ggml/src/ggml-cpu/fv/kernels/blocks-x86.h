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

// As unsigned bytes, FV_WEIGHT_RAISE too high.
template <fv_block_type TYPE> FV_INLINE __m256i raised_weights(const uint8_t * block) {
    return TYPE == FV_Q5_0 ? five_bit_weights(block)
                           : _mm256_xor_si256(load<__m256i>(block + 2), _mm256_set1_epi8(-128));
}

template <int ROWS> FV_INLINE __m128 block_scales(const uint8_t * const (&rows)[ROWS], size_t at) {
    uint64_t halves = 0;
    FV_UNROLL
    for (int r = 0; r < ROWS; ++r) {
        halves |= uint64_t(load<uint16_t>(rows[r] + at)) << 16 * r;
    }
    return _mm_cvtph_ps(_mm_cvtsi64_si128(int64_t(halves)));
}

template <fv_block_type TYPE> FV_INLINE __m256 block_sums(const uint8_t * block, const fv_block_input & x) {
    const __m256i values = load<__m256i>(x.values), ones = _mm256_set1_epi16(1);
    if constexpr (TYPE == FV_Q5_0) {
        const __m256i pairs = _mm256_maddubs_epi16(five_bit_weights(block), values);
        return _mm256_cvtepi32_ps(_mm256_add_epi32(_mm256_madd_epi16(pairs, ones), load<__m256i>(x.correction)));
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

// Asks for as many bytes of later rows as ROWS consecutive ones hold in the block at `at`.
template <fv_block_type TYPE, int ROWS>
FV_INLINE void prefetch_later_rows(const uint8_t * rows, size_t stride, size_t at) {
    FV_UNROLL
    for (int line = 0; line < ROWS * FV_BLOCK_TYPE_BYTES[TYPE]; line += FV_LINE) {
        prefetch(rows, FV_PREFETCH_BYTES + ROWS * (stride + at) + line);
    }
}

// A row's sum is one long chain, so several rows go side by side. fetch(offset) asks for a share of later rows.
template <fv_block_type TYPE, int ROWS, class F>
FV_INLINE void block_rows(const uint8_t * const (&rows)[ROWS], int n_blocks, const fv_block_input * x,
                          const float * x_scales, float * y, F fetch) {
    __m256 sums[ROWS] = {};
    for (int b = 0; b < n_blocks; ++b) {
        const size_t at = size_t(b) * FV_BLOCK_TYPE_BYTES[TYPE];
        fetch(at);
        const __m128 four = _mm_mul_ps(block_scales(rows, at), _mm_set1_ps(x_scales[b]));
        float        scales[4];
        store(scales, four);
        keep_in_memory(scales); // a broadcast from memory leaves the shuffle unit free
        FV_UNROLL
        for (int r = 0; r < ROWS; ++r) {
            sums[r] = _mm256_fmadd_ps(_mm256_set1_ps(scales[r]), block_sums<TYPE>(rows[r] + at, x[b]), sums[r]);
        }
    }
    FV_UNROLL
    for (int r = 0; r < ROWS; ++r) {
        y[r] = add_lanes_as_ggml(sums[r]);
    }
}

template <fv_block_type TYPE>
void listed_block_rows(const uint8_t * matrix, const int32_t * listed, int n_rows, int n_blocks,
                       const fv_block_input * x, const float * x_scales, float * y) {
    const size_t stride = size_t(n_blocks) * FV_BLOCK_TYPE_BYTES[TYPE];
    const auto   row    = [&](int r) FV_LAMBDA { return matrix + listed[r < n_rows ? r : n_rows - 1] * stride; };
    const int    ahead  = 4 * int(FV_PREFETCH_BYTES / (4 * stride) + 1);
    for (int r = 0; r < ahead && r < n_rows; ++r) {
        for (size_t at = 0; at < stride + FV_LINE - 1; at += FV_LINE) {
            prefetch(row(r), at);
        }
    }
    for (int r = 0; r < n_rows; r += 4) {
        const uint8_t * later[4] = {row(r + ahead), row(r + ahead + 1), row(r + ahead + 2), row(r + ahead + 3)};
        float           products[4];
        block_rows<TYPE, 4>({row(r), row(r + 1), row(r + 2), row(r + 3)}, n_blocks, x, x_scales, products,
                            [&](size_t at) FV_LAMBDA {
                                FV_UNROLL
                                for (const uint8_t * each : later) {
                                    prefetch(each, at);
                                }
                            });
        for (int i = 0; i < 4 && r + i < n_rows; ++i) {
            prefetch(later[i], stride - 1);
            y[r + i] = products[i];
        }
    }
}

template <fv_block_type TYPE>
void block_dot(const uint8_t * matrix, const int32_t * listed, int n_rows, int n_blocks, const fv_block_input * x,
               const float * x_scales, float * y) {
    if (listed) {
        return listed_block_rows<TYPE>(matrix, listed, n_rows, n_blocks, x, x_scales, y);
    }
    const size_t stride = size_t(n_blocks) * FV_BLOCK_TYPE_BYTES[TYPE];
    int          r      = 0;
    for (; r + 4 <= n_rows; r += 4, matrix += 4 * stride) {
        block_rows<TYPE, 4>({matrix, matrix + stride, matrix + 2 * stride, matrix + 3 * stride}, n_blocks, x, x_scales,
                            y + r, [&](size_t at) FV_LAMBDA { prefetch_later_rows<TYPE, 4>(matrix, stride, at); });
    }
    for (; r < n_rows; ++r, matrix += stride) {
        block_rows<TYPE, 1>({matrix}, n_blocks, x, x_scales, y + r, [](size_t) {});
    }
}

} // namespace
