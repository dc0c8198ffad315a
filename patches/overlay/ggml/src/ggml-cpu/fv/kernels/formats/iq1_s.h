// A scale, the low bytes of 32 indices, and for each 32 weights a word of four indices' upper bits, a multiplier and
// a sign.
#pragma once

#include "grids.h"

namespace {

struct iq1_s : iq1_format {
    static constexpr fv_format FORMAT = {19, "IQ1_S", 256, 50};

    static constexpr int GROUPS = 8;

    static float weight(const uint8_t * block, int col) {
        const int word  = word_at(block + 34 + col / 32 * 2),
                  index = block[2 + col / 8] + 256 * (word >> col / 8 % 4 * 3 & 7);
        return half_at(block) * odd_multiplier(word >> 12 & 7) *
               (float(grid_weight(iq1s_grid[index], col % 8)) + (word >> 15 ? -0.125f : 0.125f));
    }

#ifdef FV_ISA
    template <class Sink> static FV_INLINE void unpack(block_rows rows, Sink & to) {
        grid_reader grid(iq1_s{}, fv_packed_grids.iq1);

        to.scale(rows.half(0) * 0.125f);
        u8v rest[4], low[4];
        rows.read(34, rest);
        FV_UNROLL
        for (int group = 0; group < GROUPS; ++group) {
            if (group % 4 == 0) {
                rows.read(2 + 4 * group, low);
            }
            const int  at   = group % 2 * 2;
            const u16v word = u16v(shuffle_bytes(rest[group / 2], bytes_of_lane(at, at + 1, at, at + 1)));
            to.multiplier(group, odd_multipliers(move_bits(rest[group / 2], 4, 0, 7)), at + 1);
            FV_UNROLL
            for (int pair = 0; pair < 2; ++pair) {
                const u16v high = pair ? shift_words_left(word >> 1, 3, 0) : shift_words_left(word, 8, 5);
                grid.give(to, 8 * group + 4 * pair, pair_of(low[group % 4], pair) | (high & 0x700),
                          u8v(i16v(word) >> 15));
            }
        }
    }
#endif
};

} // namespace
