// 256 ternary weights in 52 fractions, and a scale.
#pragma once

#include "fractions.h"

namespace {

struct tq1_0 : fraction_format {
    static constexpr fv_format FORMAT = {34, "TQ1_0", 256, 54};

    static constexpr int UNIFORM_STEPS = 60;

    static float weight(const uint8_t * block, int col) { return half_at(block + 52) * ternary(block, 32, col); }

#ifdef FV_ISA
    template <class Sink> static FV_INLINE void unpack(block_rows rows, Sink & to) {
        to.scale(rows.half(52));
        u8v bytes[4];
        FV_UNROLL
        for (int i = 0; i < 12; ++i) {
            if (i % 4 == 0) {
                rows.read_uniform(4 * i, bytes);
            }
            give_digits<5>(to, bytes[i % 4], i < 8 ? i : 32 + i, i < 8 ? 8 : 4);
        }
        rows.read(36, bytes);
        give_digits<4>(to, bytes[3], 60, 1);
    }
#endif
};

} // namespace
