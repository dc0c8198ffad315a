// 256 third bits, 256 fields of two bits, sixteen multipliers of six bits and a scale.
#pragma once

#include "format.h"

namespace {

struct q3_k : block_format {
    static constexpr fv_format FORMAT = {11, "Q3_K", 256, 110};

    static constexpr int LARGEST       = 7;
    static constexpr int BIAS          = 4;
    static constexpr int GROUPS        = 16;
    static constexpr int UNIFORM_STEPS = 64;

    static float weight(const uint8_t * block, int col) {
        const int multiplier = nibble_at(block + 96, 8, col / 16) + 16 * field_at(block + 104, 4, col / 16) - 32;
        const int code       = field_at(block + 32, 32, col) + 4 * bit_at(block + col % 32, col / 32) - 4;
        return half_at(block + 108) * float(multiplier * code);
    }

#ifdef FV_ISA
    template <class Sink> static FV_INLINE void unpack(block_rows rows, Sink & to) {
        u8v tail[4], third_bits[4];
        rows.read(92, tail);
        to.scale(rows.half(108));
        FV_UNROLL
        for (int turn = 0; turn < 4; ++turn) {
            const int piece = turn / 2 + turn % 2 * 2;
            if (piece < 2) {
                rows.read_uniform(16 * piece, third_bits);
            }
            each_field(rows, 32 + 16 * piece, [&](int i, int field, u8v codes) FV_LAMBDA {
                const int group = piece / 2 * 8 + 2 * field + piece % 2, four = group / 4;
                if (i == 0) {
                    const u8v six_bits = nibbles(tail[1 + four % 2], four / 2) | move_bits(tail[3], 2 * four, 4, 0x30);
                    to.multiplier(group, six_bits - 32, group % 4);
                }
                to.step(4 * group + i, with_bits(codes, third_bits[i], group / 2, 2, 4));
            });
        }
    }
#endif
};

} // namespace
