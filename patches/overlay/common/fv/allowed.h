// A grammar may allow only tokens whose logits a code index estimated.
#pragma once

#include "llama-fv.h"

#include <cmath>
#include <vector>

// Gives exact logits to the candidates that are left after masking. No other sampler may have changed them yet.
inline void fv_make_allowed_exact(llama_context * ctx, int index, llama_token_data_array & candidates) {
    if (!llama_fv_has_estimates(ctx, index)) {
        return;
    }
    std::vector<llama_token> allowed;
    for (size_t i = 0; i < candidates.size; ++i) {
        if (candidates.data[i].logit != -INFINITY) {
            allowed.push_back(candidates.data[i].id);
        }
    }
    llama_fv_exact_logits(ctx, index, allowed.data(), allowed.size());
    const float * logits = llama_fv_get_estimated_logits_ith(ctx, index);
    for (size_t i = 0; i < candidates.size; ++i) {
        if (llama_token_data & candidate = candidates.data[i]; candidate.logit != -INFINITY) {
            candidate.logit = logits[candidate.id];
        }
    }
}
