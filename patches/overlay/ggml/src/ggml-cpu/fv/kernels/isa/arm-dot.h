// NEON's dot product, shared by CPUs with and without the int8 matrix instructions. It is signed on both sides, so it
// takes digits but not whole 1.6-bit bytes.
#pragma once

#define FV_DOTS_BY_LANE
#include "arm-128.h"

namespace {

constexpr bool DOT_IS_NARROW      = false;
constexpr bool DOT_TAKES_ANY_BYTE = false;
constexpr int  TILE_STRIPS        = 1;
constexpr int  TILE_INPUTS        = 6;

using accumulator = i32v;

FV_INLINE void dot(accumulator & sums, u8v weights, u8v values) {
    sums = i32v(vdotq_s32(int32x4_t(sums), int8x16_t(weights), int8x16_t(values)));
}

// Every lane of the weights times one lane of the values.
FV_INLINE void dot_lane(accumulator & sums, u8v weights, u8v values, int lane) {
    const int32x4_t to = int32x4_t(sums);
    const int8x16_t a = int8x16_t(weights), b = int8x16_t(values);

    sums = i32v(lane == 0   ? vdotq_laneq_s32(to, a, b, 0)
                : lane == 1 ? vdotq_laneq_s32(to, a, b, 1)
                : lane == 2 ? vdotq_laneq_s32(to, a, b, 2)
                            : vdotq_laneq_s32(to, a, b, 3));
}

// These two start a sum. A compiler would copy a register instead, which takes a slot from the multipliers.
FV_INLINE i32v fresh_zeros() {
    i32v zeros;
    asm volatile("movi %0.2d, #0" : "=w"(zeros));
    return zeros;
}

FV_INLINE i32v fresh_first_lane(const int32_t & value) {
    i32v lanes;
    asm volatile("ldr %s0, %1" : "=w"(lanes) : "m"(value));
    return lanes;
}

// Four consecutive inputs, for every row of a strip. They are left in one lane, since repeating them takes a slot too.
struct input_quad {
    u8v in_first_lane;
};

FV_INLINE input_quad load_quad(const int8_t * values) {
    input_quad loaded;
    asm("ldr %s0, %1" : "=w"(loaded.in_first_lane) : "m"(*reinterpret_cast<const int8_t (*)[4]>(values)));
    return loaded;
}

FV_INLINE void dot(accumulator & sums, u8v weights, input_quad values) {
    dot_lane(sums, weights, values.in_first_lane, 0);
}

FV_INLINE i32v widen(accumulator sums) {
    return sums;
}

// Lane i is the sum of the lanes of rows[i].
FV_INLINE i32v sum_rows(const i32v (&rows)[4]) {
    return i32v(vpaddq_s32(vpaddq_s32(int32x4_t(rows[0]), int32x4_t(rows[1])),
                           vpaddq_s32(int32x4_t(rows[2]), int32x4_t(rows[3]))));
}

} // namespace
