// Primitives on 512-bit registers, shared by AVX-512BW and AVX-512 VNNI.
#pragma once

// GCC 12 warns about the deliberately undefined operands inside its own AVX-512 intrinsics.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop

#define FV_VECTOR_BYTES 64
#include "vectors.h"

#define FV_LOOKS_UP_SUMS

namespace {

constexpr int FLOAT_TILE = 4; // times four queries: half of the thirty-two registers

FV_INLINE u8v lookup(const uint8_t * table, u8v nibbles) {
    return u8v(_mm512_shuffle_epi8(_mm512_broadcast_i32x4(load<__m128i>(table)), __m512i(nibbles)));
}

// Within each sixteen bytes. A pick of 128 gives zero.
FV_INLINE u8v shuffle_bytes(u8v bytes, u8v picks) {
    return u8v(_mm512_shuffle_epi8(__m512i(bytes), __m512i(picks)));
}

// A shuffle reaches over 64 words, and each further bit of an index chooses between two results.
template <int ENTRIES> FV_INLINE u16v lookup_grid(const uint16_t * table, u16v indices) {
    if constexpr (ENTRIES == 64) {
        return u16v(_mm512_permutex2var_epi16(load<__m512i>(table), __m512i(indices), load<__m512i>(table + 32)));
    } else {
        return u16v(_mm512_mask_blend_epi16(_mm512_test_epi16_mask(__m512i(indices), _mm512_set1_epi16(ENTRIES / 2)),
                                            __m512i(lookup_grid<ENTRIES / 2>(table, indices)),
                                            __m512i(lookup_grid<ENTRIES / 2>(table + ENTRIES / 2, indices))));
    }
}

// Adds `set` to each code whose byte has its one bit of `bits`.
FV_INLINE u8v add_where_set(u8v codes, u8v bytes, u8v bits, uint8_t set) {
    return u8v(_mm512_mask_add_epi8(__m512i(codes), _mm512_test_epi8_mask(__m512i(bytes), __m512i(bits)),
                                    __m512i(codes), _mm512_set1_epi8(set)));
}

// Always fused. A compiler left to choose may fuse in one loop and not in another, and so change the bits.
FV_INLINE f32v multiply_add(f32v a, f32v b, f32v added) {
    return f32v(_mm512_fmadd_ps(a, b, added));
}

// How many of the two bounds each value is above.
FV_INLINE u8v count_above(i8v values, int8_t low, int8_t high) {
    const __m512i all  = __m512i(values);
    const __m512i once = _mm512_maskz_mov_epi8(_mm512_cmpgt_epi8_mask(all, _mm512_set1_epi8(low)), _mm512_set1_epi8(1));
    return u8v(_mm512_mask_mov_epi8(once, _mm512_cmpgt_epi8_mask(all, _mm512_set1_epi8(high)), _mm512_set1_epi8(2)));
}

// The carries out of tripling a byte, given it and the result, both less 128: one if its top bit was set, and one
// if the result is smaller.
FV_INLINE u8v count_carries(i8v before, i8v after) {
    const __m512i ones = _mm512_set1_epi8(1), top = _mm512_shuffle_epi8(ones, __m512i(before));
    return u8v(_mm512_mask_add_epi8(top, _mm512_cmpgt_epi8_mask(__m512i(before), __m512i(after)), top, ones));
}

FV_INLINE u32v load_bytes_widened(const uint8_t * from) {
    return u32v(_mm512_cvtepu8_epi32(load<__m128i>(from)));
}

FV_INLINE i32v load_shorts_widened(const int16_t * from) {
    return i32v(_mm512_cvtepi16_epi32(load<__m256i>(from)));
}

FV_INLINE void store_bytes_narrowed(int8_t * to, i32v values) {
    store(to, _mm512_cvtsepi32_epi8(__m512i(values)));
}

FV_INLINE f32v load_halves(const uint16_t * from) {
    return f32v(_mm512_cvtph_ps(load<__m256i>(from)));
}

FV_INLINE void store_halves(uint16_t * to, f32v values) {
    store(to, _mm512_cvtps_ph(__m512(values), _MM_FROUND_TO_NEAREST_INT));
}

// Sixteen bytes of each of LANES rows. Each sixteen bytes of vector i hold a row whose number is i modulo 4.
FV_INLINE void load_rows(const uint8_t * from, size_t stride, u8v (&rows)[4]) {
    // Half-width merges cost a Zen 4 half as much as masked loads do.
    const auto two = [&](int r) FV_LAMBDA {
        return _mm256_inserti128_si256(_mm256_castsi128_si256(load<__m128i>(from + r * stride)),
                                       load<__m128i>(from + (r + 4) * stride), 1);
    };
    FV_UNROLL
    for (int r = 0; r < 4; ++r) {
        rows[r] = u8v(_mm512_inserti64x4(_mm512_castsi256_si512(two(r)), two(r + 8), 1));
    }
}

FV_INLINE u8v repeat_sixteen(const void * from) {
    return u8v(_mm512_broadcast_i32x4(load<__m128i>(from)));
}

// Turns those into four vectors with four bytes of every row.
FV_INLINE void transpose_quads(u8v (&quads)[4]) {
    const __m512i rows[4] = {__m512i(quads[0]), __m512i(quads[1]), __m512i(quads[2]), __m512i(quads[3])};
    const __m512i low[2]  = {_mm512_unpacklo_epi32(rows[0], rows[1]), _mm512_unpacklo_epi32(rows[2], rows[3])};
    const __m512i high[2] = {_mm512_unpackhi_epi32(rows[0], rows[1]), _mm512_unpackhi_epi32(rows[2], rows[3])};

    quads[0] = u8v(_mm512_unpacklo_epi64(low[0], low[1]));
    quads[1] = u8v(_mm512_unpackhi_epi64(low[0], low[1]));
    quads[2] = u8v(_mm512_unpacklo_epi64(high[0], high[1]));
    quads[3] = u8v(_mm512_unpackhi_epi64(high[0], high[1]));
}

// Lane j of row i changes places with lane i of row j. Interleaving the two halves four times does that.
FV_INLINE void transpose(i32v (&rows)[LANES]) {
    const i32v in_turn = lane_numbers() / 2 + lane_numbers() % 2 * LANES;
    FV_UNROLL
    for (int round = 0; round < 4; ++round) {
        i32v mixed[LANES];
        FV_UNROLL
        for (int i = 0; i < LANES; ++i) {
            mixed[i] = i32v(_mm512_permutex2var_epi32(__m512i(rows[i / 2]), __m512i(in_turn + i % 2 * LANES / 2),
                                                      __m512i(rows[i / 2 + LANES / 2])));
        }
        std::memcpy(rows, mixed, sizeof mixed);
    }
}

// Each lane's two products, added.
FV_INLINE i32v multiply_words(i16v a, i16v b) {
    return i32v(_mm512_madd_epi16(__m512i(a), __m512i(b)));
}

// Bytes that are fractions of 256, read digit by digit.
struct fractions {
    __m512i low, high; // each in the upper half of a word

    FV_INLINE explicit fractions(u8v bytes)
        : low(_mm512_unpacklo_epi8(__m512i{}, __m512i(bytes))), high(_mm512_unpackhi_epi8(__m512i{}, __m512i(bytes))) {}

    FV_INLINE u8v take_digit(uint8_t base) {
        __m512i bases = _mm512_set1_epi16(base);
        keep_in_register(bases); // or GCC multiplies by shifting and adding
        const __m512i digits = _mm512_packus_epi16(_mm512_mulhi_epu16(low, bases), _mm512_mulhi_epu16(high, bases));

        low  = _mm512_mullo_epi16(low, bases);
        high = _mm512_mullo_epi16(high, bases);
        return u8v(digits);
    }
};

FV_INLINE float largest_lane(f32v values) {
    const __m256 eight = _mm256_max_ps(_mm512_castps512_ps256(values),
                                       _mm256_castpd_ps(_mm512_extractf64x4_pd(_mm512_castps_pd(values), 1)));
    const __m128 four  = _mm_max_ps(_mm256_castps256_ps128(eight), _mm256_extractf128_ps(eight, 1));
    const __m128 two   = _mm_max_ps(four, _mm_movehl_ps(four, four));
    return _mm_cvtss_f32(_mm_max_ss(two, _mm_movehdup_ps(two)));
}

FV_INLINE void sum_each(f32v a, f32v b, f32v c, f32v d, float * sums) {
    const __m512 ab    = _mm512_unpacklo_ps(a, b) + _mm512_unpackhi_ps(a, b);
    const __m512 cd    = _mm512_unpacklo_ps(c, d) + _mm512_unpackhi_ps(c, d);
    const __m512 mixed = _mm512_shuffle_ps(ab, cd, 0x44) + _mm512_shuffle_ps(ab, cd, 0xee);
    const __m256 half =
        _mm512_castps512_ps256(mixed) + _mm256_castpd_ps(_mm512_extractf64x4_pd(_mm512_castps_pd(mixed), 1));
    store(sums, _mm256_castps256_ps128(half) + _mm256_extractf128_ps(half, 1));
}

} // namespace
