// Our ternary weights in two bits. docs/format.md defines the bytes.
#pragma once

#include "format.h"

namespace {

struct fv_t2 : strip_format {
    static constexpr fv_format FORMAT = {291, "FV_T2", STRIP_COLS, 16, true};

    static int digit(const uint8_t * block, int row, int col) {
        return block[col / 16 * FV_LINE + row * 4 + col % 4] >> (col / 4 % 4 * 2) & 3;
    }

#ifdef FV_ISA
    // With MASKED, odd quads are left four times too large, which saves their shift.
    template <bool MASKED, class F> static FV_INLINE void each_quad(const uint8_t * block, F use) {
        u8v fields[PARTS];
        FV_UNROLL
        for (int quad = 0; quad < 16; ++quad) {
            FV_UNROLL
            for (int part = 0; part < PARTS; ++part) {
                if (quad % 4 == 0) {
                    fields[part] = load<u8v>(block + quad / 4 * FV_LINE + part * WIDTH);
                } else if (!MASKED || quad % 2 == 0) {
                    fields[part] = shift_bytes<MASKED ? 4 : 2>(fields[part]);
                }
                use(quad, part, MASKED && quad % 2 ? fields[part] & 12 : fields[part] & 3);
            }
        }
    }
#endif
};

} // namespace
