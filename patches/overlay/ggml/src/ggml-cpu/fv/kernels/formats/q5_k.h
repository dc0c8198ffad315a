// The scales of a K-quant, 256 fifth bits and 256 nibbles.
#pragma once

#include "k-scales.h"

namespace {

struct q5_k : k_format {
    static constexpr fv_format FORMAT = {13, "Q5_K", 256, 176};

    static constexpr int LARGEST = 31;
    static constexpr int BIAS    = 16;

    static float weight(const uint8_t * block, int col) {
        return scaled(block, col, nibble_at(block + 48, 32, col) + 16 * bit_at(block + 16 + col % 32, col / 32));
    }

#ifdef FV_ISA
    template <class Sink> static FV_INLINE void unpack(block_rows rows, Sink & to) {
        unpack_scales<BIAS>(rows, to);
        u8v fifth_bits[2][4];
        rows.read_uniform(16, fifth_bits[0]);
        rows.read_uniform(32, fifth_bits[1]);
        each_quad(rows, 48, [&](int group, int quad, u8v codes) FV_LAMBDA {
            to.step(8 * group + quad, with_bits(codes, fifth_bits[quad / 4][quad % 4], group, 4, 16));
        });
    }
#endif
};

} // namespace
