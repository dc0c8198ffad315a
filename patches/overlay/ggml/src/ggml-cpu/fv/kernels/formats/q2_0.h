// A scale and 64 fields of two bits.
#pragma once

#include "format.h"

namespace {

struct q2_0 : block_format {
    static constexpr fv_format FORMAT = {42, "Q2_0", 64, 18};

    static constexpr int LARGEST       = 3;
    static constexpr int BIAS          = 1;
    static constexpr int UNIFORM_STEPS = 16;
    static constexpr int INPUT_GROUPS  = 2;
    static constexpr int RADIX         = 3;

    using order = field_order<4, 16>;

    static float weight(const uint8_t * block, int col) {
        return half_at(block) * float(field_at(block + 2, 1, col) - 1);
    }

#ifdef FV_ISA
    template <class Sink> static FV_INLINE void unpack(block_rows rows, Sink & to) {
        to.scale(rows.half(0));
        each_field(rows, 2, [&](int i, int field, u8v codes) FV_LAMBDA { to.step(4 * field + i, codes); });
    }
#endif
};

} // namespace
