// The scales of a K-quant, and 256 nibbles.
#pragma once

#include "k-scales.h"

namespace {

struct q4_k : k_format {
    static constexpr fv_format FORMAT = {12, "Q4_K", 256, 144};

    static constexpr int LARGEST = 15;

    static float weight(const uint8_t * block, int col) { return scaled(block, col, nibble_at(block + 16, 32, col)); }

#ifdef FV_ISA
    template <class Sink> static FV_INLINE void unpack(block_rows rows, Sink & to) {
        unpack_scales<BIAS>(rows, to);
        each_quad(rows, 16, [&](int group, int quad, u8v codes) FV_LAMBDA { to.step(8 * group + quad, codes); });
    }
#endif
};

} // namespace
