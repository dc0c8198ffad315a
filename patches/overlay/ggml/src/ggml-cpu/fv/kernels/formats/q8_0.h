// A scale and 32 signed bytes.
#pragma once

#include "format.h"

namespace {

struct q8_0 : block_format {
    static constexpr fv_format FORMAT = {8, "Q8_0", 32, 34};

    static constexpr int UNIFORM_STEPS = 8;

    static float weight(const uint8_t * block, int col) { return half_at(block) * int8_t(block[2 + col]); }

#ifdef FV_ISA
    template <class Sink> static FV_INLINE void unpack(block_rows rows, Sink & to) {
        to.scale(rows.half(0));
        FV_UNROLL
        for (int piece = 0; piece < 2; ++piece) {
            u8v bytes[4];
            rows.read_uniform(2 + 16 * piece, bytes);
            FV_UNROLL
            for (int i = 0; i < 4; ++i) {
                to.step(4 * piece + i, bytes[i]);
            }
        }
    }
#endif
};

} // namespace
