// A scale, the low bytes of 64 indices, their ninth bits, 256 signs and eight multipliers.
#pragma once

#include "grids.h"

namespace {

struct iq3_s : fours_format {
    static constexpr fv_format FORMAT = {21, "IQ3_S", 256, 110};

    static constexpr int LARGEST = 30;
    static constexpr int BIAS    = 15;

    static constexpr int8_t LEVELS[] = {1, 3, 5, 7, 9, 11, 13, 15, -1, -3, -5, -7, -9, -11, -13, -15};

    static float weight(const uint8_t * block, int col) {
        const int index = block[2 + col / 4] + 256 * bit_at(block + 66, col / 4);
        return half_at(block) * odd_multiplier(nibble_at(block + 106, 1, col / 32)) *
               float(grid_weight(iq3s_grid[index], col % 8, block[74 + col / 8]));
    }

#ifdef FV_ISA
    template <class Sink> static FV_INLINE void unpack(block_rows rows, Sink & to) {
        grid_reader grid(iq3_s{}, fv_packed_grids.iq3_s);

        to.scale(rows.half(0));
        u8v ninth_bits[4], tail[4], signs[4], low[4];
        rows.read(66, ninth_bits);
        rows.read(94, tail);
        FV_UNROLL
        for (int group = 0; group < GROUPS; ++group) {
            if (group % 4 == 0) {
                rows.read(74 + 4 * group, signs);
            }
            if (group % 2 == 0) {
                rows.read(2 + 8 * group, low);
            }
            const u16v ninths = words_of(ninth_bits[group / 4], group % 4, group % 4);
            to.multiplier(group, odd_multipliers(nibbles(tail[3], group % 2)), group / 2);
            FV_UNROLL
            for (int pair = 0; pair < 4; ++pair) {
                const u16v high = shift_words_left(ninths, 8 - 2 * pair, 7 - 2 * pair) & 256;
                grid.give(to, 8 * group + 2 * pair, pair_of(low[group % 2 * 2 + pair / 2], pair % 2) | high,
                          signs[group % 4]);
            }
        }
    }
#endif
};

} // namespace
