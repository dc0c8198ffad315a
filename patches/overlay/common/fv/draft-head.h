// Drafts with a model's multi-token head though no flag asks for it: its own, or the one that FV_DRAFT_HEAD names.
#pragma once

#include "drafting.h"
#include "header.h"
#include "llama-cpp.h"
#include "memory-needs.h"

#include <utility>

// What is wrong with a file that is only tried is not the user's concern.
class fv_quiet_log {
  public:
    fv_quiet_log() {
        llama_log_get(&callback, &data);
        llama_log_set([](ggml_log_level, const char *, void *) {}, nullptr);
    }
    ~fv_quiet_log() { llama_log_set(callback, data); }

  private:
    ggml_log_callback callback = nullptr;
    void *            data     = nullptr;
};

inline llama_model_ptr fv_load_without_weights(common_params params, const std::string & index = "") {
    llama_model_params options = common_model_params_to_llama(params);
    options.no_alloc           = true;
    options.load_mode          = LLAMA_LOAD_MODE_NONE;
    options.progress_callback  = [](float, void *) { return true; };
    return llama_model_ptr(common_model_load(params.model.get_paths(), options, index));
}

// A neighbour in the model's folder may belong to another model.
inline bool fv_head_fits(const llama_model * model, common_params params) {
    const std::string architecture = fv_header(params.model.path).architecture();
    const std::string found        = fv_header(params.speculative.draft.mparams.path).architecture();
    if (found != architecture && found != architecture + "-assistant") {
        return false;
    }
    params.model               = params.speculative.draft.mparams;
    const llama_model_ptr head = fv_load_without_weights(params);
    return head && llama_fv_model_has_draft_head(head.get()) &&
           llama_model_n_embd_out(head.get()) == llama_model_n_embd_out(model) &&
           llama_vocab_n_tokens(llama_model_get_vocab(head.get())) ==
               llama_vocab_n_tokens(llama_model_get_vocab(model));
}

// Whether the head works, leaves the answer as it is, and takes no memory that the context needs.
inline bool fv_can_take_head(const common_params & params) {
    {
        const fv_quiet_log    quiet;
        const llama_model_ptr model = fv_load_without_weights(params);
        if (!model || fv_why_no_lookups(model.get(), params) ||
            !(params.speculative.has_dft() ? fv_head_fits(model.get(), params)
                                           : llama_fv_model_has_draft_head(model.get()))) {
            return false;
        }
    }
    fv_memory_needs needs;
    try {
        needs.add(params);
        needs.add_head(params);
    } catch (const std::exception &) {
        return false;
    }
    return needs.spare(params) >= 0;
}

// Our defaults set fv_takes_head wherever there is a head, and this leaves it set only if that can be taken. Call it
// before the model is loaded. `usual_slots` stands for a count that has not been chosen yet.
inline void fv_take_draft_head(common_params & params, int usual_slots) {
    if (!std::exchange(params.fv_takes_head, false) || !fv_wants_lookups(params) || params.speculative.has_dft() ||
        params.flash_attn_type == LLAMA_FLASH_ATTN_TYPE_DISABLED) {
        return;
    }
    const std::string beside = common_get_env("FV_DRAFT_HEAD");
    for (const bool is_own : {true, false}) {
        if (is_own ? !fv_header(params.model.path).has_draft_head() : beside.empty()) {
            continue;
        }
        common_params tried = params;

        tried.speculative.types              = {COMMON_SPECULATIVE_TYPE_DRAFT_MTP};
        tried.speculative.draft.mparams.path = is_own ? "" : beside;
        tried.kv_unified |= tried.n_parallel < 0;
        tried.n_parallel = tried.n_parallel < 0 ? usual_slots : tried.n_parallel;
        if (fv_can_take_head(tried)) {
            params.speculative   = tried.speculative;
            params.fv_takes_head = true;
            return;
        }
    }
}
