// A scale, 32 words of a 9-bit index and seven signs, and sixteen multipliers.
#pragma once

#include "grids.h"

namespace {

struct iq2_xs : iq2_format {
    static constexpr fv_format FORMAT = {17, "IQ2_XS", 256, 74};

    static constexpr int GROUPS = 16;

    static float weight(const uint8_t * block, int col) {
        const int word = word_at(block + 2 + col / 8 * 2);
        return half_at(block) / 8 * odd_multiplier(nibble_at(block + 66, 1, col / 16)) *
               float(grid_weight(iq2xs_grid[word & 511], col % 8, ksigns_iq2xs[word >> 9]));
    }

#ifdef FV_ISA
    template <class Sink> static FV_INLINE void unpack(block_rows rows, Sink & to) {
        grid_reader grid(iq2_xs{}, fv_packed_grids.iq2_xs);

        to.scale(rows.half(0) * 0.125f);
        u8v tail[4], bytes[4];
        rows.read(58, tail);
        FV_UNROLL
        for (int group = 0; group < GROUPS; ++group) {
            if (group % 4 == 0) {
                rows.read(2 + 4 * group, bytes);
            }
            const u16v words = u16v(bytes[group % 4]);
            to.multiplier(group, odd_multipliers(nibbles(tail[2 + group / 8], group % 2)), group / 2 % 4);
            grid.give(to, 4 * group, words & 511, with_eighth_sign(u8v(words >> 9)));
        }
    }
#endif
};

} // namespace
