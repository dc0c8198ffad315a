// Qwen3: Llama's layers, with a norm on each query and key.
#pragma once

#include "../family.h"

constexpr fv_family fv_family_qwen3 = {"qwen3", GGML_FV_SILU, FV_HEAD_NORMS, /*scales_embedding =*/false};
