// NEON's dot product is signed on both sides, so it takes digits but not whole 1.6-bit bytes.
#pragma once

#include "arm-128.h"

namespace {

constexpr int  FEATURES           = FV_CPU_NEON | FV_CPU_DOTPROD;
constexpr bool DOT_IS_NARROW      = false;
constexpr bool DOT_TAKES_ANY_BYTE = false;
constexpr int  TILE_STRIPS        = 1;
constexpr int  TILE_INPUTS        = 6;

using accumulator = i32v;

FV_INLINE void dot(accumulator & sums, u8v weights, u8v values) {
    sums = i32v(vdotq_s32(int32x4_t(sums), int8x16_t(weights), int8x16_t(values)));
}

FV_INLINE i32v widen(accumulator sums) {
    return sums;
}

} // namespace
