// Sixteen multipliers and minimums of four bits, 256 fields of two bits, and two scales.
#pragma once

#include "format.h"

namespace {

struct q2_k : block_format {
    static constexpr fv_format FORMAT = {10, "Q2_K", 256, 84};

    static constexpr int  LARGEST       = 3;
    static constexpr int  GROUPS        = 16;
    static constexpr bool HAS_MINIMUMS  = true;
    static constexpr int  UNIFORM_STEPS = 64;

    static float weight(const uint8_t * block, int col) {
        const int both = block[col / 16];
        return half_at(block + 80) * float((both & 15) * field_at(block + 16, 32, col)) -
               half_at(block + 82) * float(both >> 4);
    }

#ifdef FV_ISA
    template <class Sink> static FV_INLINE void unpack(block_rows rows, Sink & to) {
        u8v head[4], tail[4];
        rows.read(0, head);
        rows.read(68, tail);
        to.scale(low_half(u32v(tail[3])));
        const f32v fall = -low_half(u32v(tail[3]) >> 16);
        FV_UNROLL
        for (int piece = 0; piece < 4; ++piece) {
            each_field(rows, 16 + 16 * piece, [&](int i, int field, u8v codes) FV_LAMBDA {
                const int group = piece / 2 * 8 + 2 * field + piece % 2;
                if (i == 0) {
                    to.multiplier(group, nibbles(head[group / 4], 0), group % 4);
                    to.minimum(group, byte_as_float(nibbles(head[group / 4], 1), group % 4) * fall);
                }
                to.step(4 * group + i, codes);
            });
        }
    }
#endif
};

} // namespace
