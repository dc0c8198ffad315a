// Llama, and the models that share its layers, such as Falcon-E.
#pragma once

#include "../family.h"

constexpr fv_family fv_family_llama = {"llama", GGML_FV_SILU, /*norms =*/0, /*scales_embedding =*/false};
