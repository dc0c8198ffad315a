// A scale, the low bytes of 32 indices, 256 signs, the upper two bits of each index, and sixteen multipliers.
#pragma once

#include "grids.h"

namespace {

struct iq2_s : iq2_format {
    static constexpr fv_format FORMAT = {22, "IQ2_S", 256, 82};

    static constexpr int GROUPS = 16;

    static float weight(const uint8_t * block, int col) {
        const int index = block[2 + col / 8] + 256 * field_at(block + 66, 1, col / 8);
        return half_at(block) / 8 * odd_multiplier(nibble_at(block + 74, 1, col / 16)) *
               float(grid_weight(iq2s_grid[index], col % 8, block[34 + col / 8]));
    }

#ifdef FV_ISA
    template <class Sink> static FV_INLINE void unpack(block_rows rows, Sink & to) {
        grid_reader grid(iq2_s{}, fv_packed_grids.iq2_s);

        to.scale(rows.half(0) * 0.125f);
        u8v tail[4], low[4], signs[4];
        rows.read(66, tail);
        FV_UNROLL
        for (int group = 0; group < GROUPS; ++group) {
            if (group % 8 == 0) {
                rows.read(2 + 2 * group, low);
                rows.read(34 + 2 * group, signs);
            }
            const int  quad = group / 2 % 4, pair = group % 2;
            const u16v high = shift_words_left(words_of(tail[group / 8], quad, quad), 8 - 4 * pair, 6 - 4 * pair);
            to.multiplier(group, odd_multipliers(nibbles(tail[2 + group / 8], pair)), quad);
            grid.give(to, 4 * group, pair_of(low[quad], pair) | (high & 0x300), u8v(pair_of(signs[quad], pair)));
        }
    }
#endif
};

} // namespace
