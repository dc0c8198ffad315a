// 256 fields of two bits and a scale.
#pragma once

#include "format.h"

namespace {

struct tq2_0 : block_format {
    static constexpr fv_format FORMAT = {35, "TQ2_0", 256, 66};

    static constexpr int LARGEST       = 3;
    static constexpr int BIAS          = 1;
    static constexpr int UNIFORM_STEPS = 64;
    static constexpr int RADIX         = 3;

    static float weight(const uint8_t * block, int col) {
        return half_at(block + 64) * float(field_at(block, 32, col) - 1);
    }

#ifdef FV_ISA
    template <class Sink> static FV_INLINE void unpack(block_rows rows, Sink & to) {
        to.scale(rows.half(64));
        FV_UNROLL
        for (int piece = 0; piece < 4; ++piece) {
            each_field(rows, 16 * piece, [&](int i, int field, u8v codes) FV_LAMBDA {
                to.step(piece / 2 * 32 + 8 * field + piece % 2 * 4 + i, codes);
            });
        }
    }
#endif
};

} // namespace
