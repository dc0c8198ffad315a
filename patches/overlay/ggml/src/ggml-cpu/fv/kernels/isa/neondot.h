// NEON with the dot product.
#pragma once

#include "arm-dot.h"

namespace {

constexpr int FEATURES = FV_CPU_NEON | FV_CPU_DOTPROD;

} // namespace
