// A scale, eight multipliers of six bits, and 256 nibbles that name IQ4_NL's levels.
#pragma once

#include "format.h"
#include "iq4_nl.h"

namespace {

struct iq4_xs : block_format {
    static constexpr fv_format FORMAT = {23, "IQ4_XS", 256, 136};

    static constexpr int GROUPS        = 8;
    static constexpr int UNIFORM_STEPS = 64;

    static constexpr const int8_t * LEVELS = iq4_nl::LEVELS;

    static float weight(const uint8_t * block, int col) {
        const int multiplier = nibble_at(block + 4, 1, col / 32) + 16 * field_at(block + 2, 1, col / 32) - 32;
        return half_at(block) * float(multiplier * LEVELS[nibble_at(block + 8, 16, col)]);
    }

#ifdef FV_ISA
    template <class Sink> static FV_INLINE void unpack(block_rows rows, Sink & to) {
        u8v head[4];
        rows.read(0, head);
        to.scale(low_half(u32v(head[0])));

        // A byte for each of the even groups' upper bits, and above them the odd groups'.
        const u8v  twice       = shuffle_bytes(head[0], bytes_of_lane(2, 2, 3, 3));
        const u8v  upper       = u8v((u16v(twice) & 0x000f) | (u16v(twice) >> 4 & 0x0f00));
        const auto multipliers = [&](int odd) FV_LAMBDA {
            return (nibbles(head[1], odd) | move_bits(upper, 2 * odd, 4, 0x30)) - 32;
        };
        FV_UNROLL
        for (int group = 0; group < GROUPS; ++group) {
            to.multiplier(group, multipliers(group % 2), group / 2);
            each_nibble_quad(rows, 8 + 16 * group,
                             [&](int quad, u8v codes) FV_LAMBDA { to.level(8 * group + quad, codes); });
        }
    }
#endif
};

} // namespace
