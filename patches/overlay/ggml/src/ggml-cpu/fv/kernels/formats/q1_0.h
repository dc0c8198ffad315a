// A scale and 128 signs.
#pragma once

#include "format.h"

namespace {

struct q1_0 : block_format {
    static constexpr fv_format FORMAT = {41, "Q1_0", 128, 18};

    static constexpr int LARGEST       = 2;
    static constexpr int BIAS          = 1;
    static constexpr int UNIFORM_STEPS = 32;
    static constexpr int INPUT_GROUPS  = 4;
    static constexpr int RADIX         = 2;

    using order = field_order<8, 16>;

    static float weight(const uint8_t * block, int col) {
        return bit_at(block + 2, col) ? half_at(block) : -half_at(block);
    }

#ifdef FV_ISA
    template <class Sink> static FV_INLINE void unpack(block_rows rows, Sink & to) {
        // A sign is stored as 0 or 2. A lookup takes one instruction, where shifting and masking take two.
        static constexpr uint8_t BIT_OF_NIBBLE[4][16] = {
            {0, 2, 0, 2, 0, 2, 0, 2, 0, 2, 0, 2, 0, 2, 0, 2},
            {0, 0, 2, 2, 0, 0, 2, 2, 0, 0, 2, 2, 0, 0, 2, 2},
            {0, 0, 0, 0, 2, 2, 2, 2, 0, 0, 0, 0, 2, 2, 2, 2},
            {0, 0, 0, 0, 0, 0, 0, 0, 2, 2, 2, 2, 2, 2, 2, 2},
        };
        u8v bytes[4];
        rows.read_uniform(2, bytes);
        to.scale(rows.half_by_scalars(0));
        FV_UNROLL
        for (int step = 0; step < 32; ++step) {
            const u8v four = nibbles(bytes[step % 4], step / 16);
            const int bit  = step / 4 % 4;
            to.step(step, bit == 1 ? four & 2 : lookup(BIT_OF_NIBBLE[bit], four)); // more units can mask than look up
        }
    }
#endif
};

} // namespace
