// NEON without a dot product: widening multiplies fill two registers of 16-bit sums, which halves the tile.
#pragma once

#include "arm-128.h"

namespace {

constexpr int  FEATURES           = FV_CPU_NEON;
constexpr bool DOT_IS_NARROW      = true;
constexpr bool DOT_TAKES_ANY_BYTE = false;
constexpr int  TILE_STRIPS        = 1;
constexpr int  TILE_INPUTS        = 3;

struct accumulator {
    int16x8_t low;
    int16x8_t high;
};

FV_INLINE void dot(accumulator & sums, u8v weights, u8v values) {
    sums.low  = vmlal_s8(sums.low, vget_low_s8(int8x16_t(weights)), vget_low_s8(int8x16_t(values)));
    sums.high = vmlal_high_s8(sums.high, int8x16_t(weights), int8x16_t(values));
}

// Straight into 32 bits, for weights of any size.
FV_INLINE void dot(i32v & sums, u8v weights, u8v values) {
    accumulator products = {};
    dot(products, weights, values);
    sums = i32v(vpadalq_s16(int32x4_t(sums), vpaddq_s16(products.low, products.high)));
}

FV_INLINE i32v widen(accumulator sums) {
    return i32v(vpaddq_s32(vpaddlq_s16(sums.low), vpaddlq_s16(sums.high)));
}

} // namespace
