// AVX2 has no 8-bit dot product into 32 bits and only sixteen registers: sums stay in 16 bits for as long as
// they safely can, and a tile is one strip.
#pragma once

#include "x86-256.h"

#define FV_SUMS_IN_WORDS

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

FV_INLINE i32v widen(accumulator sums) {
    return multiply_words(i16v(sums), 1 + i16v{});
}

} // namespace
