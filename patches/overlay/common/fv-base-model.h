// One of our models with no chat template is a base model, and has never seen the ChatML that llama.cpp falls back on.
#pragma once

#include "llama.h"

#include <cstring>

// Joins the messages as they are. It is not stored in the file, where it would put llama-completion in chat mode.
constexpr const char * FV_CONTINUE_TEMPLATE = "{%- for message in messages -%}{{- message.content -}}{%- endfor -%}";

inline bool fv_is_base_model(const llama_model * model) {
    char name[32];
    return llama_model_meta_val_str(model, "general.architecture", name, sizeof name) > 0 &&
           (std::strcmp(name, "frozen-gemma3") == 0 || std::strcmp(name, "fv-model") == 0);
}
