// Half precision.
#pragma once

#include "format.h"

namespace {

struct f16 : float_format {
    static constexpr fv_format FORMAT = {1, "F16", 1, 2};

    static float weight(const uint8_t * bytes) { return half_at(bytes); }

#ifdef FV_ISA
    static FV_INLINE f32v load_weights(const uint8_t * from) {
        return load_halves(reinterpret_cast<const uint16_t *>(from));
    }
#endif
};

} // namespace
