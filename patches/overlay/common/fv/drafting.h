// When drafts are made with no flag: wherever that cannot change the answer.
#pragma once

#include "common.h"
#include "draft-pacer.h"
#include "llama-fv.h"
#include "lookup-drafter.h"

// As common_speculative_accept, for a draft that was looked up.
void fv_speculative_accept_other(struct common_speculative * spec, llama_seq_id seq_id, uint16_t n_accepted);

inline bool fv_wants_lookups(const common_params & params) {
    const auto & kinds = params.speculative.types;
    return params.fv_chooses_drafts && !params.embedding && !params.speculative.draft.probabilistic &&
           !params.speculative.has_synth() && std::all_of(kinds.begin(), kinds.end(), [](auto kind) {
               return kind == COMMON_SPECULATIVE_TYPE_NONE || kind == COMMON_SPECULATIVE_TYPE_DRAFT_SIMPLE ||
                      kind == COMMON_SPECULATIVE_TYPE_DRAFT_MTP;
           });
}

// Null if they are.
inline const char * fv_why_no_lookups(const llama_model * model, const common_params & params) {
    if (!fv_wants_lookups(params)) {
        return params.fv_defaults && !params.embedding ? "the drafting options have made the choice"
                                                       : "none was asked for";
    }
    if (llama_model_has_encoder(model)) {
        return "this kind of model cannot take a token back";
    }
    bool is_all_ours = true;
    llama_fv_model_weights(
        model, [](ggml_type, const char * reason, void * all) { *static_cast<bool *>(all) &= !reason; }, &is_all_ours);
    return is_all_ours && llama_fv_bits_ignore_batches() && !params.sampling.backend_sampling
               ? nullptr
               : "its logits could change with the size of the batch";
}

// The longest draft that a context takes back with no checkpoint.
inline int fv_free_drafts(const llama_context * ctx) {
    const llama_model * model = llama_get_model(ctx);
    return llama_model_is_recurrent(model) || llama_model_is_hybrid(model) ? int(llama_n_rs_seq(ctx))
                                                                           : fv_lookup_drafter::MOST_TOKENS;
}

// Gives each pass the draft that promises most: one from the context, one from a model or head, or none.
class fv_draft_chooser {
  public:
    fv_draft_chooser() = default;

    fv_draft_chooser(const llama_context * ctx, int free_drafts)
        : vocab(llama_model_get_vocab(llama_get_model(ctx))), lookup(free_drafts) {}

    // The tokens that were looked up, of which there are at most `most`.
    llama_tokens choose(const llama_tokens & text, int most, bool may_look_up, bool has_model) {
        const int64_t now    = ggml_time_us();
        const auto    is_end = [&](llama_token token) { return llama_vocab_is_eog(vocab, token); };

        llama_tokens found;
        if (may_look_up) {
            found = lookup.draft(text, most, has_model ? pacer.gain() : 1, is_end, now);
        } else {
            lookup.skip();
        }
        asks_model = pacer.may_draft(text.size(), has_model && found.empty(), now);
        if (asks_model) {
            lookup.ignore_time();
        }
        return found;
    }

    bool asks_model = true; // in this pass

  private:
    const llama_vocab * vocab = nullptr;
    fv_lookup_drafter   lookup;
    fv_draft_pacer      pacer;
};
