// A scale, a minimum, 32 fifth bits and 32 nibbles.
#pragma once

#include "format.h"

namespace {

struct q5_1 : block_format {
    static constexpr fv_format FORMAT = {7, "Q5_1", 32, 24};

    static constexpr int  LARGEST      = 31;
    static constexpr int  BIAS         = 16;
    static constexpr bool HAS_MINIMUMS = true;

    static float weight(const uint8_t * block, int col) {
        return half_at(block) * float(nibble_at(block + 8, 16, col) + 16 * bit_at(block + 4, col)) + half_at(block + 2);
    }

#ifdef FV_ISA
    template <class Sink> static FV_INLINE void unpack(block_rows rows, Sink & to) {
        u8v head[4];
        rows.read(0, head);
        const f32v scale = low_half(u32v(head[0]));
        to.scale(scale);
        // The file has no bias. One that only keeps the sums in range is given back here.
        to.minimum(0, multiply_add(scale, splat(BIAS), low_half(u32v(head[0]) >> 16)));
        each_nibble_quad(rows, 8, [&](int quad, u8v codes) FV_LAMBDA {
            to.step(quad, with_spread_bits(codes, head[1], quad / 2, 0x08040201u << quad % 2 * 4, 16));
        });
    }
#endif
};

} // namespace
