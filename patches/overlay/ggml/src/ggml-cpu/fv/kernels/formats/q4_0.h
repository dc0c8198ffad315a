// A scale and 32 nibbles.
#pragma once

#include "format.h"

namespace {

struct q4_0 : block_format {
    static constexpr fv_format FORMAT = {2, "Q4_0", 32, 18};

    static constexpr int LARGEST       = 15;
    static constexpr int BIAS          = 8;
    static constexpr int UNIFORM_STEPS = 8;

    static float weight(const uint8_t * block, int col) {
        return half_at(block) * float(nibble_at(block + 2, 16, col) - 8);
    }

#ifdef FV_ISA
    template <class Sink> static FV_INLINE void unpack(block_rows rows, Sink & to) {
        to.scale(rows.half(0));
        each_nibble_quad(rows, 2, [&](int quad, u8v codes) FV_LAMBDA { to.step(quad, codes); });
    }
#endif
};

} // namespace
