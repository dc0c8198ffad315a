// 256-bit VNNI: one instruction per product, whose latency needs twelve sums in flight.
#pragma once

#include "x86-256.h"

namespace {

constexpr int  FEATURES           = FV_CPU_AVX2 | FV_CPU_AVX_VNNI;
constexpr bool DOT_IS_NARROW      = false;
constexpr bool DOT_TAKES_ANY_BYTE = true;
constexpr int  TILE_STRIPS        = 1;
constexpr int  TILE_INPUTS        = 6;

using accumulator = i32v;

FV_INLINE void dot(accumulator & sums, u8v weights, u8v values) {
    sums = i32v(_mm256_dpbusd_epi32(__m256i(sums), __m256i(weights), __m256i(values)));
    keep_in_register(sums);
}

// total + a * b, where a fits 16 bits and b is positive and does too.
FV_INLINE i32v add_short_product(i32v total, i32v a, i32v b) {
    return i32v(_mm256_dpwssd_epi32(__m256i(total), __m256i(a), __m256i(b)));
}

FV_INLINE i32v widen(accumulator sums) {
    return sums;
}

} // namespace
