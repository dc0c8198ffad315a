// 512-bit VNNI: decoding waits on memory alone, and a 4 x 6 tile keeps the multipliers busy in prefill.
#pragma once

#include "x86-512.h"

#define FV_SHUFFLES_WORDS

namespace {

constexpr bool DOT_IS_NARROW      = false;
constexpr bool DOT_TAKES_ANY_BYTE = true;
constexpr int  TILE_STRIPS        = 4;
constexpr int  TILE_INPUTS        = 6;

using accumulator = i32v;

FV_INLINE void dot(accumulator & sums, u8v weights, u8v values) {
    sums = i32v(_mm512_dpbusd_epi32(__m512i(sums), __m512i(weights), __m512i(values)));
    keep_in_register(sums);
}

// total + a * b, where a fits 16 bits and b is positive and does too.
FV_INLINE i32v add_short_product(i32v total, i32v a, i32v b) {
    return i32v(_mm512_dpwssd_epi32(__m512i(total), __m512i(a), __m512i(b)));
}

FV_INLINE i32v widen(accumulator sums) {
    return sums;
}

// By the lowest four bits of each word. The shuffle reads five, so the table is given twice.
FV_INLINE u16v lookup_words(const uint16_t * table, u16v nibbles) {
    return u16v(_mm512_permutexvar_epi16(__m512i(nibbles), _mm512_broadcast_i64x4(load<__m256i>(table))));
}

} // namespace
