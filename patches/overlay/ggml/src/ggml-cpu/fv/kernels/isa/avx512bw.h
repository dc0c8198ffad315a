// AVX-512 without VNNI: sums stay in 16 bits as on AVX2, and the extra registers hold a tile of four strips.
#pragma once

#include "x86-512.h"

#define FV_SUMS_IN_WORDS

namespace {

constexpr int  FEATURES           = FV_CPU_AVX2 | FV_CPU_AVX512;
constexpr bool DOT_IS_NARROW      = true;
constexpr bool DOT_TAKES_ANY_BYTE = false;
constexpr int  TILE_STRIPS        = 4;
constexpr int  TILE_INPUTS        = 5;

using accumulator = u16v;

FV_INLINE void dot(accumulator & sums, u8v weights, u8v values) {
    sums += u16v(_mm512_maddubs_epi16(__m512i(weights), __m512i(values)));
    keep_in_register(sums);
}

FV_INLINE i32v widen(accumulator sums) {
    return multiply_words(i16v(sums), 1 + i16v{});
}

} // namespace
