// What residuals are decoded into. No file holds it.
#pragma once

#include "format.h"

namespace {

struct signed_bytes : block_format {
    static constexpr fv_format FORMAT = {FV_SIGNED_BYTES, "BYTES", 128, 128};

    static constexpr int UNIFORM_STEPS = 32;

    static float weight(const uint8_t * block, int col) { return int8_t(block[col]); }

#ifdef FV_ISA
    template <class Sink> static FV_INLINE void unpack(block_rows rows, Sink & to) {
        to.scale(splat(1));
        FV_UNROLL
        for (int piece = 0; piece < 8; ++piece) {
            u8v bytes[4];
            rows.read_uniform(16 * piece, bytes);
            FV_UNROLL
            for (int i = 0; i < 4; ++i) {
                to.step(4 * piece + i, bytes[i]);
            }
        }
    }
#endif
};

} // namespace
