// With a code index, the likely tokens' logits are exact and the rest are estimates. These calls replace estimates,
// in the row that llama_get_logits_ith(ctx, i) returns. They do nothing to a row that has none.
#pragma once

#include "llama.h"

#ifdef __cplusplus
extern "C" {
#endif

LLAMA_API bool llama_fv_has_estimates(struct llama_context * ctx, int32_t i);

// Makes the logits of these tokens exact. Ids outside the vocabulary are passed over.
LLAMA_API void llama_fv_exact_logits(struct llama_context * ctx, int32_t i, const llama_token * tokens, size_t count);

// Makes exact whatever `sampler` could promote, and the `n_shown` likeliest tokens.
// llama_sampler_sample and common_sampler_sample call this themselves.
LLAMA_API void llama_fv_settle_logits(struct llama_context * ctx, int32_t i, const struct llama_sampler * sampler,
                                      int32_t n_shown);

#ifdef __cplusplus
}
#endif
