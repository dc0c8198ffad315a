// The low bytes of 32 indices, a nibble of upper bits and a sign for each, and four words of four multipliers and a
// nibble of the scale.
#pragma once

#include "grids.h"

namespace {

struct iq1_m : iq1_format {
    static constexpr fv_format FORMAT = {29, "IQ1_M", 256, 56};

    static constexpr int GROUPS = 16;

    static float weight(const uint8_t * block, int col) {
        int scale = 0;
        for (int i = 0; i < 4; ++i) {
            scale |= block[49 + 2 * i] >> 4 << 4 * i;
        }
        const int rest = nibble_at(block + 32, 1, col / 8), index = block[col / 8] + 256 * (rest & 7);
        return float_of(uint16_t(scale)) * odd_multiplier(word_at(block + 48 + col / 64 * 2) >> col / 16 % 4 * 3 & 7) *
               (float(grid_weight(iq1s_grid[index], col % 8)) + (rest >> 3 ? -0.125f : 0.125f));
    }

#ifdef FV_ISA
    template <class Sink> static FV_INLINE void unpack(block_rows rows, Sink & to) {
        grid_reader grid(iq1_m{}, fv_packed_grids.iq1);

        u8v rest[4], tail[4], low[4];
        rows.read(32, rest);
        rows.read(40, tail);
        const auto scale_byte = [](u32v words) FV_LAMBDA { return (words >> 12 & 15) | (words >> 24 & 0xf0); };
        to.scale(low_half(scale_byte(u32v(tail[2])) | scale_byte(u32v(tail[3])) << 8) * 0.125f);
        FV_UNROLL
        for (int group = 0; group < GROUPS; ++group) {
            if (group % 8 == 0) {
                rows.read(2 * group, low);
            }
            const u16v high = shift_words_left(words_of(rest[group / 4], group % 4, group % 4), 8, 4);
            to.multiplier(group, odd_multipliers(u8v(u16v(tail[2 + group / 8]) >> group % 4 * 3) & 7),
                          group / 4 % 2 * 2);
            grid.give(to, 4 * group, pair_of(low[group / 2 % 4], group % 2) | (high & 0x700),
                      u8v(i16v(high << 4) >> 15));
        }
    }
#endif
};

} // namespace
