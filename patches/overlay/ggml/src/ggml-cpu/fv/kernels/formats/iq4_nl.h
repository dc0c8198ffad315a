// A scale and 32 nibbles that name uneven levels.
#pragma once

#include "format.h"

namespace {

struct iq4_nl : block_format {
    static constexpr fv_format FORMAT = {20, "IQ4_NL", 32, 18};

    static constexpr int UNIFORM_STEPS = 8;

    static constexpr int8_t LEVELS[] = {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};

    static float weight(const uint8_t * block, int col) {
        return half_at(block) * LEVELS[nibble_at(block + 2, 16, col)];
    }

#ifdef FV_ISA
    template <class Sink> static FV_INLINE void unpack(block_rows rows, Sink & to) {
        to.scale(rows.half(0));
        each_nibble_quad(rows, 2, [&](int quad, u8v codes) FV_LAMBDA { to.level(quad, codes); });
    }
#endif
};

} // namespace
