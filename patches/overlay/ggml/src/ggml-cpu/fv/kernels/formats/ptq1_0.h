// PrismML's TQ1_0: 128 ternary weights in 26 fractions, and a scale.
#pragma once

#include "fractions.h"

namespace {

struct ptq1_0 : fraction_format {
    static constexpr fv_format FORMAT = {143, "PTQ1_0", 128, 28};

    static constexpr int UNIFORM_STEPS = 20;
    static constexpr int INPUT_GROUPS  = 4;
    static constexpr int INPUT_RUN     = 4;

    static float weight(const uint8_t * block, int col) { return half_at(block + 26) * ternary(block, 16, col); }

#ifdef FV_ISA
    template <class Sink> static FV_INLINE void unpack(block_rows rows, Sink & to) {
        u8v bytes[4];
        rows.read_uniform(0, bytes);
        FV_UNROLL
        for (int i = 0; i < 4; ++i) {
            give_digits<5>(to, bytes[i], i, 4);
        }
        rows.read(12, bytes);
        give_digits<5>(to, bytes[1], 20, 2);
        give_digits<5>(to, bytes[2], 21, 2);
        to.scale(low_half(u32v(bytes[3]) >> 16));

        // The last two bytes fill a quad with their first two digits, and another with the rest.
        fractions rest(u8v((u32v(bytes[3]) & 0xffff) | u32v(triple(bytes[3])) << 16));
        to.step(30, rest.take_digit(3));
        rest.take_digit(3);
        to.step(31, rest.take_digit(3));
    }
#endif
};

} // namespace
