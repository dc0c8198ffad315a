// Gemma 3. Its windows and its second RoPE base come from the file's keys.
#pragma once

#include "../family.h"

constexpr fv_family fv_family_gemma3 = {"gemma3", GGML_FV_GELU, FV_HEAD_NORMS | FV_OUTPUT_NORMS,
                                        /*scales_embedding =*/true};
