// Half-precision numbers, with no help from the CPU.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>

namespace {

inline uint16_t half_of(float value) {
    const int   sign = std::signbit(value) ? 0x8000 : 0;
    const float size = std::fabs(value);
    if (!(size < 65520.0f)) {
        return uint16_t(sign | (std::isnan(size) ? 0x7e00 : 0x7c00));
    }
    // A mantissa that rounds up to 2048 carries into the exponent by itself.
    const int exponent = size < 0x1p-14f ? -14 : std::ilogb(size);
    return uint16_t(sign | (((exponent + 14) << 10) + std::lrint(std::ldexp(size, 10 - exponent))));
}

inline float float_of(uint16_t half) {
    const bool     finite = (half & 0x7c00) != 0x7c00;
    const uint32_t bits   = uint32_t(half & 0x8000) << 16 | uint32_t(half & 0x7fff) << 13 | (finite ? 0 : 0x70000000);
    float          value;
    std::memcpy(&value, &bits, sizeof value);
    return value * 0x1p112f;
}

} // namespace
