// A scale, and for each 32 weights four indices, four sets of seven signs and a multiplier.
#pragma once

#include "grids.h"

namespace {

struct iq2_xxs : iq2_format {
    static constexpr fv_format FORMAT = {16, "IQ2_XXS", 256, 66};

    static constexpr int GROUPS = 8;

    static float weight(const uint8_t * block, int col) {
        const uint8_t * own   = block + 2 + col / 32 * 8;
        const int       entry = col / 8 % 4;
        return half_at(block) / 8 * odd_multiplier(own[7] >> 4) *
               float(grid_weight(iq2xxs_grid[own[entry]], col % 8, packed_signs(own + 4, entry)));
    }

#ifdef FV_ISA
    template <class Sink> static FV_INLINE void unpack(block_rows rows, Sink & to) {
        grid_reader grid(iq2_xxs{}, fv_packed_grids.iq2_xxs);

        to.scale(rows.half(0) * 0.125f);
        u8v bytes[4];
        FV_UNROLL
        for (int group = 0; group < GROUPS; ++group) {
            if (group % 2 == 0) {
                rows.read(2 + 8 * group, bytes);
            }
            const u8v indices = bytes[group % 2 * 2], rest = bytes[group % 2 * 2 + 1], signs = unpack_signs(rest);
            to.multiplier(group, odd_multipliers(nibbles(rest, 1)), 3);
            FV_UNROLL
            for (int pair = 0; pair < 2; ++pair) {
                grid.give(to, 8 * group + 4 * pair, pair_of(indices, pair), u8v(pair_of(signs, pair)));
            }
        }
    }
#endif
};

} // namespace
