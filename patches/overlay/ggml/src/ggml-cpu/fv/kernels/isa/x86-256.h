// Primitives on 256-bit registers, shared by AVX2 and AVX-VNNI.
#pragma once

#include <immintrin.h>

#define FV_VECTOR_BYTES 32
#include "vectors.h"

#define FV_LOOKS_UP_SUMS

namespace {

constexpr int FLOAT_TILE = 3; // times four queries, plus their operands: all sixteen registers

FV_INLINE u8v lookup(const uint8_t * table, u8v nibbles) {
    return u8v(_mm256_shuffle_epi8(_mm256_broadcastsi128_si256(load<__m128i>(table)), __m256i(nibbles)));
}

// Within each sixteen bytes. A pick of 128 gives zero.
FV_INLINE u8v shuffle_bytes(u8v bytes, u8v picks) {
    return u8v(_mm256_shuffle_epi8(__m256i(bytes), __m256i(picks)));
}

// Replaces indices with their words, one at a time, since no shuffle reaches over so large a table.
[[maybe_unused]] FV_SPILLS_CALLER void lookup_in_place(const uint16_t * table, u16v * words, int n_vectors) {
    FV_ROLLED
    for (int v = 0; v < n_vectors; ++v) {
        u16v found = {};
        FV_UNROLL
        for (int i = 0; i < LANES; ++i) {
            uint32_t pair = load<uint32_t>(reinterpret_cast<const uint8_t *>(words + v) + 4 * i);
            keep_as_scalar(pair); // loads are the limit, so two indices share one
            found[2 * i]     = table[pair & 0xffff];
            found[2 * i + 1] = table[pair >> 16];
        }
        words[v] = found;
    }
}

// Always fused. A compiler left to choose may fuse in one loop and not in another, and so change the bits.
FV_INLINE f32v multiply_add(f32v a, f32v b, f32v added) {
    return f32v(_mm256_fmadd_ps(a, b, added));
}

// How many of the two bounds each value is above.
FV_INLINE u8v count_above(i8v values, int8_t low, int8_t high) {
    // GCC spends two instructions on a comparison with a constant that it can see.
    i8v lows = low + i8v{};
    keep_in_register(lows);
    return u8v(_mm256_abs_epi8(__m256i((values > lows) + (values > high))));
}

// The carries out of tripling a byte, given it and the result, both less 128: one if its top bit was set, and one
// if the result is smaller.
FV_INLINE u8v count_carries(i8v before, i8v after) {
    return u8v(_mm256_shuffle_epi8(_mm256_set1_epi8(1), __m256i(before))) - u8v(before > after);
}

FV_INLINE u32v load_bytes_widened(const uint8_t * from) {
    return u32v(_mm256_cvtepu8_epi32(_mm_cvtsi64_si128(load<int64_t>(from))));
}

FV_INLINE i32v load_shorts_widened(const int16_t * from) {
    return i32v(_mm256_cvtepi16_epi32(load<__m128i>(from)));
}

FV_INLINE void store_bytes_narrowed(int8_t * to, i32v values) {
    const __m128i shorts =
        _mm_packs_epi32(_mm256_castsi256_si128(__m256i(values)), _mm256_extracti128_si256(__m256i(values), 1));
    store(to, _mm_cvtsi128_si64(_mm_packs_epi16(shorts, shorts)));
}

FV_INLINE f32v load_halves(const uint16_t * from) {
    return f32v(_mm256_cvtph_ps(load<__m128i>(from)));
}

FV_INLINE void store_halves(uint16_t * to, f32v values) {
    store(to, _mm256_cvtps_ph(__m256(values), _MM_FROUND_TO_NEAREST_INT));
}

// Sixteen bytes of each of LANES rows. Each sixteen bytes of vector i hold a row whose number is i modulo 4.
FV_INLINE void load_rows(const uint8_t * from, size_t stride, u8v (&rows)[4]) {
    FV_UNROLL
    for (int r = 0; r < 4; ++r) {
        rows[r] = u8v(_mm256_inserti128_si256(_mm256_castsi128_si256(load<__m128i>(from + r * stride)),
                                              load<__m128i>(from + (r + 4) * stride), 1));
    }
}

FV_INLINE u8v repeat_sixteen(const void * from) {
    return u8v(_mm256_broadcastsi128_si256(load<__m128i>(from)));
}

// Turns those into four vectors with four bytes of every row.
FV_INLINE void transpose_quads(u8v (&quads)[4]) {
    const __m256i rows[4] = {__m256i(quads[0]), __m256i(quads[1]), __m256i(quads[2]), __m256i(quads[3])};
    const __m256i low[2]  = {_mm256_unpacklo_epi32(rows[0], rows[1]), _mm256_unpacklo_epi32(rows[2], rows[3])};
    const __m256i high[2] = {_mm256_unpackhi_epi32(rows[0], rows[1]), _mm256_unpackhi_epi32(rows[2], rows[3])};

    quads[0] = u8v(_mm256_unpacklo_epi64(low[0], low[1]));
    quads[1] = u8v(_mm256_unpackhi_epi64(low[0], low[1]));
    quads[2] = u8v(_mm256_unpacklo_epi64(high[0], high[1]));
    quads[3] = u8v(_mm256_unpackhi_epi64(high[0], high[1]));
}

// Lane j of row i changes places with lane i of row j.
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

// Each lane's two products, added.
FV_INLINE i32v multiply_words(i16v a, i16v b) {
    return i32v(_mm256_madd_epi16(__m256i(a), __m256i(b)));
}

// Bytes that are fractions of 256, read digit by digit.
struct fractions {
    __m256i low, high; // each in the upper half of a word

    FV_INLINE explicit fractions(u8v bytes)
        : low(_mm256_unpacklo_epi8(__m256i{}, __m256i(bytes))), high(_mm256_unpackhi_epi8(__m256i{}, __m256i(bytes))) {}

    FV_INLINE u8v take_digit(uint8_t base) {
        __m256i bases = _mm256_set1_epi16(base);
        keep_in_register(bases); // or GCC multiplies by shifting and adding
        const __m256i digits = _mm256_packus_epi16(_mm256_mulhi_epu16(low, bases), _mm256_mulhi_epu16(high, bases));

        low  = _mm256_mullo_epi16(low, bases);
        high = _mm256_mullo_epi16(high, bases);
        return u8v(digits);
    }
};

FV_INLINE float largest_lane(f32v values) {
    const __m128 four = _mm_max_ps(_mm256_castps256_ps128(values), _mm256_extractf128_ps(values, 1));
    const __m128 two  = _mm_max_ps(four, _mm_movehl_ps(four, four));
    return _mm_cvtss_f32(_mm_max_ss(two, _mm_movehdup_ps(two)));
}

FV_INLINE void sum_each(f32v a, f32v b, f32v c, f32v d, float * sums) {
    const __m256 mixed = _mm256_hadd_ps(_mm256_hadd_ps(a, b), _mm256_hadd_ps(c, d));
    store(sums, _mm_add_ps(_mm256_castps256_ps128(mixed), _mm256_extractf128_ps(mixed, 1)));
}

} // namespace
