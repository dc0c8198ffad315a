// A power of two, and 32 nibbles that name the floats of four bits, doubled.
#pragma once

#include "format.h"

namespace {

struct mxfp4 : block_format {
    static constexpr fv_format FORMAT = {39, "MXFP4", 32, 17};

    static constexpr int LARGEST       = 24;
    static constexpr int BIAS          = 12;
    static constexpr int UNIFORM_STEPS = 8;

    static constexpr int8_t LEVELS[] = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};

    static float weight(const uint8_t * block, int col) {
        return std::ldexp(float(LEVELS[nibble_at(block + 1, 16, col)]), block[0] - 128);
    }

#ifdef FV_ISA
    template <class Sink> static FV_INLINE void unpack(block_rows rows, Sink & to) {
        const u32v exponent = rows.lanes(0) & 255;
        // The two smallest scales are not normal numbers.
        to.scale(f32v(exponent < 2 ? (exponent + 1) << 21 : (exponent - 1) << 23));
        each_nibble_quad(rows, 1, [&](int quad, u8v codes) FV_LAMBDA { to.level(quad, codes); });
    }
#endif
};

} // namespace
