// AVX2 has no 8-bit dot product into 32 bits and only sixteen registers: sums stay in 16 bits for as long as
// they safely can, and a tile is one strip.
#pragma once

#include "x86-256.h"

#define FV_SUMS_IN_WORDS
#define FV_LOOKS_UP_SUMS

namespace {

constexpr int  FEATURES           = FV_CPU_AVX2;
constexpr bool DOT_IS_NARROW      = true;
constexpr bool DOT_TAKES_ANY_BYTE = false;
constexpr int  TILE_STRIPS        = 1;
constexpr int  TILE_INPUTS        = 5;

using accumulator = u16v;

FV_INLINE void dot(accumulator & sums, u8v weights, u8v values) {
    sums += u16v(_mm256_maddubs_epi16(__m256i(weights), __m256i(values)));
    keep_in_register(sums);
}

// Each lane's two products, added.
FV_INLINE i32v multiply_words(i16v a, i16v b) {
    return i32v(_mm256_madd_epi16(__m256i(a), __m256i(b)));
}

FV_INLINE i32v widen(accumulator sums) {
    return multiply_words(i16v(sums), 1 + i16v{});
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

} // namespace
