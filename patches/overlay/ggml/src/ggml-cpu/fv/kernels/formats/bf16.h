// The upper half of single precision.
#pragma once

#include "format.h"

namespace {

struct bf16 : float_format {
    static constexpr fv_format FORMAT = {30, "BF16", 1, 2};

    static float weight(const uint8_t * bytes) {
        const uint32_t bits = uint32_t(word_at(bytes)) << 16;
        float          value;
        std::memcpy(&value, &bits, sizeof value);
        return value;
    }

#ifdef FV_ISA
    static FV_INLINE f32v load_weights(const uint8_t * from) {
        return f32v(u32v(load_shorts_widened(reinterpret_cast<const int16_t *>(from))) << 16);
    }
#endif
};

} // namespace
