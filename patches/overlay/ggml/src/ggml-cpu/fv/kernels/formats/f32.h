// Single precision.
#pragma once

#include "format.h"

namespace {

struct f32 : float_format {
    static constexpr fv_format FORMAT = {0, "F32", 1, 4};

    static float weight(const uint8_t * bytes) {
        float value;
        std::memcpy(&value, bytes, sizeof value);
        return value;
    }

#ifdef FV_ISA
    static FV_INLINE f32v load_weights(const uint8_t * from) { return load<f32v>(from); }
#endif
};

} // namespace
