// A scale, 64 indices, and for each 32 weights four sets of seven signs and a multiplier.
#pragma once

#include "grids.h"

namespace {

struct iq3_xxs : fours_format {
    static constexpr fv_format FORMAT = {18, "IQ3_XXS", 256, 98};

    static constexpr int LARGEST = 124;
    static constexpr int BIAS    = 62;

    static constexpr int8_t LEVELS[] = {4, 12, 20, 28, 36, 44, 52, 62, -4, -12, -20, -28, -36, -44, -52, -62};

    static float weight(const uint8_t * block, int col) {
        const uint8_t * rest = block + 66 + col / 32 * 4;
        return half_at(block) / 4 * odd_multiplier(rest[3] >> 4) *
               float(grid_weight(iq3xxs_grid[block[2 + col / 4]], col % 8, packed_signs(rest, col / 8 % 4)));
    }

#ifdef FV_ISA
    template <class Sink> static FV_INLINE void unpack(block_rows rows, Sink & to) {
        grid_reader grid(iq3_xxs{}, fv_packed_grids.iq3_xxs);

        to.scale(rows.half(0) * 0.25f);
        u8v rest[4], indices[4];
        FV_UNROLL
        for (int group = 0; group < GROUPS; ++group) {
            if (group % 4 == 0) {
                rows.read(66 + 4 * group, rest);
            }
            if (group % 2 == 0) {
                rows.read(2 + 8 * group, indices);
            }
            const u8v signs = unpack_signs(rest[group % 4]);
            to.multiplier(group, odd_multipliers(nibbles(rest[group % 4], 1)), 3);
            FV_UNROLL
            for (int pair = 0; pair < 4; ++pair) {
                grid.give(to, 8 * group + 2 * pair, pair_of(indices[group % 2 * 2 + pair / 2], pair % 2), signs);
            }
        }
    }
#endif
};

} // namespace
