// 512-bit VNNI without VBMI, as on Cascade Lake.
#pragma once

#include "x86-512-dot.h"

namespace {

constexpr int FEATURES = FV_CPU_AVX2 | FV_CPU_AVX512 | FV_CPU_AVX512_VNNI;

} // namespace
