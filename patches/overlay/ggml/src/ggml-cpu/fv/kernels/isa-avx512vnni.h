// 512-bit VNNI: decoding waits on memory alone, and a 4 x 6 tile keeps the multipliers busy in prefill.
#pragma once

#include "lanes-x86-512.h"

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

FV_INLINE i32v widen(accumulator sums) {
    return sums;
}

} // namespace
