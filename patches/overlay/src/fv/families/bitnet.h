// BitNet b1.58, as transformers defines it.
#pragma once

#include "../family.h"

constexpr fv_family fv_family_bitnet = {"bitnet", GGML_FV_SQUARED_RELU, FV_INNER_NORMS, /*scales_embedding =*/false};
