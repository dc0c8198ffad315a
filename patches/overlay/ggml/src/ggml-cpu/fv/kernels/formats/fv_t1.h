// Our ternary weights as base-3 fractions. docs/format.md defines the bytes.
#pragma once

#include "fractions.h"

namespace {

struct fv_t1 : strip_format {
    static constexpr fv_format FORMAT = {292, "FV_T1", STRIP_COLS, 13, true};

    static constexpr bool HAS_FRACTIONS = true;

    static int digit(const uint8_t * block, int row, int col) {
        return col >= 60 ? digit_of(block[3 * FV_LINE + row], col % 4)
                         : digit_of(block[col / 20 * FV_LINE + row * 4 + col % 4], col / 4 % 5);
    }

#ifdef FV_ISA
    // Calls use(quad, part, fraction + BIAS). Tripling keeps a BIAS of 128, which is what signed comparisons want.
    template <uint8_t BIAS, class F> static FV_INLINE void each_fraction(const uint8_t * block, F use) {
        u8v fractions[PARTS];
        FV_UNROLL
        for (int quad = 0; quad < 16; ++quad) {
            FV_UNROLL
            for (int part = 0; part < PARTS; ++part) {
                if (quad == 15) {
                    // The last quad has one byte a row: spread it over the lane as byte * (1, 3, 9, 27).
                    const u32v last  = load_bytes_widened(block + 3 * FV_LINE + part * LANES);
                    const u16v twice = u16v(last | last << 16);
                    fractions[part] =
                        u8v((twice * u16v(0x00090001 + u32v{}) & 255) | twice * u16v(0x1b000300 + u32v{})) ^ BIAS;
                } else if (quad % 5 == 0) {
                    fractions[part] = load<u8v>(block + quad / 5 * FV_LINE + part * WIDTH) ^ BIAS;
                } else {
                    fractions[part] = triple(fractions[part]);
                }
                use(quad, part, fractions[part]);
            }
        }
    }

    template <bool, class F> static FV_INLINE void each_quad(const uint8_t * block, F use) {
        each_fraction<128>(block, [&](int quad, int part, u8v fraction) FV_LAMBDA {
            // Where the next fraction is needed anyway, the carries of making it are the cheaper way to the digit.
            const bool last = quad % 5 == 4 || quad == 15;
            use(quad, part,
                last ? count_above(i8v(fraction), 85 - 128, 170 - 128)
                     : count_carries(i8v(fraction), i8v(triple(fraction))));
        });
    }
#endif
};

} // namespace
