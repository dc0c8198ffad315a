// PrismML's Q2_0, with twice as many fields.
#pragma once

#include "format.h"

namespace {

struct pq2_0 : block_format {
    static constexpr fv_format FORMAT = {142, "PQ2_0", 128, 34};

    static constexpr int LARGEST       = 3;
    static constexpr int BIAS          = 1;
    static constexpr int UNIFORM_STEPS = 32;
    static constexpr int INPUT_GROUPS  = 4;
    static constexpr int INPUT_RUN     = 16;
    static constexpr int RADIX         = 3;

    using order = field_order<4, 16>;

    static float weight(const uint8_t * block, int col) {
        return half_at(block) * float(field_at(block + 2, 1, col) - 1);
    }

#ifdef FV_ISA
    template <class Sink> static FV_INLINE void unpack(block_rows rows, Sink & to) {
        to.scale(rows.half(0));
        FV_UNROLL
        for (int piece = 0; piece < 2; ++piece) {
            each_field(rows, 2 + 16 * piece,
                       [&](int i, int field, u8v codes) FV_LAMBDA { to.step(16 * piece + 4 * field + i, codes); });
        }
    }
#endif
};

} // namespace
