// Q4_K and Q5_K open alike: two scales, then eight multipliers and eight minimums of six bits in twelve bytes.
#pragma once

#include "format.h"

namespace {

struct k_format : block_format {
    static constexpr int  GROUPS        = 8;
    static constexpr bool HAS_MINIMUMS  = true;
    static constexpr int  UNIFORM_STEPS = 64;

    static float scaled(const uint8_t * block, int col, int code) {
        const int  group    = col / 32;
        const auto six_bits = [&](int is_minimum) {
            const int own = block[4 + 4 * is_minimum + group % 4];
            return group < 4 ? own & 63 : (block[8 + group] >> 4 * is_minimum & 15) + (own >> 6) * 16;
        };
        return half_at(block) * float(six_bits(0) * code) - half_at(block + 2) * float(six_bits(1));
    }

#ifdef FV_ISA
    template <int BIAS, class Sink> static FV_INLINE void unpack_scales(block_rows rows, Sink & to) {
        u8v head[4];
        rows.read(0, head);
        const f32v scale = low_half(u32v(head[0])), fall = -low_half(u32v(head[0]) >> 16);

        const u8v multipliers[2] = {head[1] & 63, nibbles(head[3], 0) | move_bits(head[1], 6, 4, 0x30)};
        const u8v minimums[2]    = {head[2] & 63, nibbles(head[3], 1) | move_bits(head[2], 6, 4, 0x30)};
        to.scale(scale);
        FV_UNROLL
        for (int g = 0; g < GROUPS; ++g) {
            const f32v minimum = byte_as_float(minimums[g / 4], g % 4) * fall;
            to.multiplier(g, multipliers[g / 4], g % 4);
            // The file has no bias. One that only keeps the sums in range is given back here.
            to.minimum(g, BIAS ? multiply_add(byte_as_float(multipliers[g / 4], g % 4), scale * float(BIAS), minimum)
                               : minimum);
        }
    }

    // Each 32 bytes hold two groups, one in the low nibbles and one in the high. Calls use(group, quad in it, nibbles).
    template <class F> static FV_INLINE void each_quad(block_rows rows, int offset, F use) {
        FV_UNROLL
        for (int piece = 0; piece < 8; ++piece) {
            u8v bytes[4];
            rows.read_uniform(offset + 16 * piece, bytes);
            FV_UNROLL
            for (int i = 0; i < 8; ++i) {
                use(piece / 2 * 2 + i % 2, piece % 2 * 4 + i / 2, nibbles(bytes[i / 2], i % 2));
            }
        }
    }
#endif
};

} // namespace
