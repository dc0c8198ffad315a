// A scale, 32 fifth bits and 32 nibbles.
#pragma once

#include "format.h"

namespace {

struct q5_0 : block_format {
    static constexpr fv_format FORMAT = {6, "Q5_0", 32, 22};

    static constexpr int LARGEST = 31;
    static constexpr int BIAS    = 16;

    static float weight(const uint8_t * block, int col) {
        return half_at(block) * float(nibble_at(block + 6, 16, col) + 16 * bit_at(block + 2, col) - 16);
    }

#ifdef FV_ISA
    template <class Sink> static FV_INLINE void unpack(block_rows rows, Sink & to) {
        u8v head[4];
        rows.read(0, head);
        to.scale(low_half(u32v(head[0])));
        each_nibble_quad(rows, 6, [&](int quad, u8v codes) FV_LAMBDA {
            const int byte = 2 + quad / 2;
            to.step(quad, with_spread_bits(codes, head[byte / 4], byte % 4, 0x08040201u << quad % 2 * 4, 16));
        });
    }
#endif
};

} // namespace
