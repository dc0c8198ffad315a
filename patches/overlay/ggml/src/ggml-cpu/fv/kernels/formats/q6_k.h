// 256 nibbles, their upper two bits, sixteen signed multipliers and a scale.
#pragma once

#include "format.h"

namespace {

struct q6_k : block_format {
    static constexpr fv_format FORMAT = {14, "Q6_K", 256, 210};

    static constexpr int LARGEST       = 63;
    static constexpr int BIAS          = 32;
    static constexpr int GROUPS        = 16;
    static constexpr int UNIFORM_STEPS = 64;

    static float weight(const uint8_t * block, int col) {
        const int code = nibble_at(block, 64, col) + 16 * field_at(block + 128, 32, col) - 32;
        return half_at(block + 208) * float(int8_t(block[192 + col / 16]) * code);
    }

#ifdef FV_ISA
    template <class Sink> static FV_INLINE void unpack(block_rows rows, Sink & to) {
        u8v multipliers[4];
        rows.read(192, multipliers);
        to.scale(rows.half(208));
        // Sixteen bytes of high bits serve four groups, which lie 32 columns apart.
        FV_UNROLL
        for (int piece = 0; piece < 4; ++piece) {
            u8v high[4], low[4];
            rows.read_uniform(128 + 16 * piece, high);
            FV_UNROLL
            for (int turn = 0; turn < 4; ++turn) {
                const int field = turn / 2 + turn % 2 * 2;
                if (field < 2) {
                    rows.read_uniform(piece / 2 * 64 + field * 32 + piece % 2 * 16, low);
                }
                const int group = piece / 2 * 8 + 2 * field + piece % 2;
                to.multiplier(group, multipliers[group / 4], group % 4);
                FV_UNROLL
                for (int i = 0; i < 4; ++i) {
                    to.step(4 * group + i, with_bits(nibbles(low[i], field / 2), high[i], 2 * field, 4, 0x30));
                }
            }
        }
    }
#endif
};

} // namespace
