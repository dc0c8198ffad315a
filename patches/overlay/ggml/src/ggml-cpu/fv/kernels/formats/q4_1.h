// A scale, a minimum and 32 nibbles.
#pragma once

#include "format.h"

namespace {

struct q4_1 : block_format {
    static constexpr fv_format FORMAT = {3, "Q4_1", 32, 20};

    static constexpr int  LARGEST       = 15;
    static constexpr bool HAS_MINIMUMS  = true;
    static constexpr int  UNIFORM_STEPS = 8;

    static float weight(const uint8_t * block, int col) {
        return half_at(block) * float(nibble_at(block + 4, 16, col)) + half_at(block + 2);
    }

#ifdef FV_ISA
    template <class Sink> static FV_INLINE void unpack(block_rows rows, Sink & to) {
        const u32v head = rows.lanes(0);
        to.scale(low_half(head));
        to.minimum(0, low_half(head >> 16));
        each_nibble_quad(rows, 4, [&](int quad, u8v codes) FV_LAMBDA { to.step(quad, codes); });
    }
#endif
};

} // namespace
