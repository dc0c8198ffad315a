// Primitives on AArch64's 128-bit registers, shared by NEON with and without the dot product.
#pragma once

#include <arm_neon.h>

#define FV_VECTOR_BYTES 16
#include "vectors.h"

// It shifts single bytes and selects bits, so formats unpack in fewer steps.
#define FV_NEON

namespace {

constexpr int FLOAT_TILE = 4; // times four queries: half of the thirty-two registers

FV_INLINE u8v lookup(const uint8_t * table, u8v nibbles) {
    return u8v(vqtbl1q_u8(vld1q_u8(table), uint8x16_t(nibbles)));
}

// Within each sixteen bytes. A pick of 128 gives zero.
FV_INLINE u8v shuffle_bytes(u8v bytes, u8v picks) {
    return u8v(vqtbl1q_u8(uint8x16_t(bytes), uint8x16_t(picks)));
}

FV_INLINE u8v select_bits(uint8_t mask, u8v if_set, u8v if_clear) {
    return u8v(vbslq_u8(vdupq_n_u8(mask), uint8x16_t(if_set), uint8x16_t(if_clear)));
}

template <int ENTRIES> FV_INLINE u16v lookup_grid(const uint16_t * table, u16v indices) {
    uint16_t listed[2 * LANES];
    store(listed, indices);
    keep_in_memory(listed); // a load is cheaper than extracting a lane
    return u16v(vcombine_u64(vcreate_u64(gather_four([&](int i) FV_LAMBDA { return table[listed[i]]; })),
                             vcreate_u64(gather_four([&](int i) FV_LAMBDA { return table[listed[4 + i]]; }))));
}

// Always fused. A compiler left to choose may fuse in one loop and not in another, and so change the bits.
FV_INLINE f32v multiply_add(f32v a, f32v b, f32v added) {
    return f32v(vfmaq_f32(float32x4_t(added), float32x4_t(a), float32x4_t(b)));
}

FV_INLINE i32v add_short_product(i32v total, i32v a, i32v b) {
    return total + a * b;
}

// How many of the two bounds each value is above.
FV_INLINE u8v count_above(i8v values, int8_t low, int8_t high) {
    return u8v(-((values > low) + (values > high)));
}

// The carries out of tripling a byte, given it and the result, both less 128: one if its top bit was set, and one
// if the result is smaller.
FV_INLINE u8v count_carries(i8v before, i8v after) {
    return u8v(-((before >= 0) + (before > after)));
}

FV_INLINE u32v load_bytes_widened(const uint8_t * from) {
    return u32v(vmovl_u16(vget_low_u16(vmovl_u8(vcreate_u8(load<uint32_t>(from))))));
}

FV_INLINE i32v load_shorts_widened(const int16_t * from) {
    return i32v(vmovl_s16(vld1_s16(from)));
}

FV_INLINE void store_bytes_narrowed(int8_t * to, i32v values) {
    const int16x4_t shorts = vqmovn_s32(int32x4_t(values));
    store(to, vget_lane_u32(vreinterpret_u32_s8(vqmovn_s16(vcombine_s16(shorts, shorts))), 0));
}

FV_INLINE f32v load_halves(const uint16_t * from) {
    return f32v(vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(from))));
}

FV_INLINE void store_halves(uint16_t * to, f32v values) {
    vst1_u16(to, vreinterpret_u16_f16(vcvt_f16_f32(float32x4_t(values))));
}

// Sixteen bytes of each of LANES rows.
FV_INLINE void load_rows(const uint8_t * from, size_t stride, u8v (&rows)[4]) {
    FV_UNROLL
    for (int r = 0; r < 4; ++r) {
        rows[r] = load<u8v>(from + r * stride);
    }
}

FV_INLINE u8v repeat_sixteen(const void * from) {
    return u8v(load<uint8x16_t>(from));
}

// Turns those into four vectors with four bytes of every row.
FV_INLINE void transpose_quads(u8v (&quads)[4]) {
    const uint32x4x2_t even = vzipq_u32(uint32x4_t(quads[0]), uint32x4_t(quads[2]));
    const uint32x4x2_t odd  = vzipq_u32(uint32x4_t(quads[1]), uint32x4_t(quads[3]));
    FV_UNROLL
    for (int i = 0; i < 4; ++i) {
        quads[i] = u8v(vzipq_u32(even.val[i / 2], odd.val[i / 2]).val[i % 2]);
    }
}

// Bytes that are fractions of 256, read digit by digit.
struct fractions {
    uint8x16_t rest;

    FV_INLINE explicit fractions(u8v bytes) : rest(uint8x16_t(bytes)) {}

    FV_INLINE u8v take_digit(uint8_t base) {
        const uint8x16_t bases = vdupq_n_u8(base);
        const uint16x8_t low = vmull_u8(vget_low_u8(rest), vget_low_u8(bases)), high = vmull_high_u8(rest, bases);

        rest = vmulq_u8(rest, bases);
        return u8v(vuzp2q_u8(uint8x16_t(low), uint8x16_t(high)));
    }
};

FV_INLINE float largest_lane(f32v values) {
    return vmaxvq_f32(float32x4_t(values));
}

FV_INLINE void sum_each(f32v a, f32v b, f32v c, f32v d, float * sums) {
    vst1q_f32(sums, vpaddq_f32(vpaddq_f32(float32x4_t(a), float32x4_t(b)), vpaddq_f32(float32x4_t(c), float32x4_t(d))));
}

} // namespace
