// Tells a user of our commands when an index would be worth making.
#pragma once

#include "common.h"
#include "llama-fv.h"

#include <cstdio>

inline void fv_suggest_index(const common_params & params, const llama_model * model, const char * whose) {
    constexpr float LARGE_SAVING = 0.2f;

    const llama_fv_index_info index = llama_fv_model_index_info(model);
    // The log is not used, since llama-cli shows only its errors.
    if (params.fv_defaults && index.is_missing && index.saving >= LARGE_SAVING && !params.embedding &&
        params.lora_adapters.empty()) {
        std::fprintf(
            stderr,
            "An index would save %.0f%% of what %s reads for each token. Add --index to make one; it is kept.\n",
            100 * index.saving, whose);
    }
}
