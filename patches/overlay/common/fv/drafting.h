// When drafts are looked up in the context with no flag: wherever that cannot change the answer.
#pragma once

#include "common.h"
#include "llama-fv.h"
#include "lookup-drafter.h"

// --spec-type adds to the list, whatever it names.
inline bool fv_wants_lookups(const common_params & params) {
    return params.fv_defaults && !params.embedding &&
           params.speculative.types == std::vector{COMMON_SPECULATIVE_TYPE_NONE};
}

// Null if they are.
inline const char * fv_why_no_lookups(const llama_model * model, const common_params & params) {
    if (!fv_wants_lookups(params)) {
        return params.fv_defaults && !params.embedding ? "--spec-type has made the choice" : "none was asked for";
    }
    if (llama_model_is_recurrent(model) || llama_model_is_hybrid(model) || llama_model_has_encoder(model)) {
        return "this kind of model cannot cheaply take a token back";
    }
    bool is_all_ours = true;
    llama_fv_model_weights(
        model, [](ggml_type, const char * reason, void * all) { *static_cast<bool *>(all) &= !reason; }, &is_all_ours);
    return is_all_ours && llama_fv_bits_ignore_batches() && !params.sampling.backend_sampling
               ? nullptr
               : "its logits could change with the size of the batch";
}
