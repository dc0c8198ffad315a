// Drafts for llama-completion, which goes on sampling one token at a time: a token that was drafted has its logits
// already.
#pragma once

#include "fv/drafting.h"

class fv_lookahead {
  public:
    fv_lookahead(llama_context * ctx, const common_params & params) : ctx(ctx), params(params) {}

    // For the last token of `text`, which the model has just written.
    bool serves(const llama_tokens & text, int n_past) {
        if (!has_decided) {
            has_decided = true;
            is_on = !params.interactive && !params.ctx_shift && params.grp_attn_n == 1 && !params.prompt_cache_all &&
                    !fv_why_no_lookups(llama_get_model(ctx), params);
        }
        return is_on && int(text.size()) == n_past + 1;
    }

    bool decode(const llama_tokens & text, int & n_past, int n_remain) {
        if (row >= 0 && row < int(drafted.size()) && drafted[row] == text.back()) {
            ++row, ++n_past;
            return true;
        }
        llama_memory_seq_rm(llama_get_memory(ctx), 0, n_past, -1);

        const int room = std::min(int(llama_n_ctx(ctx)) - n_past - 2, int(llama_n_ubatch(ctx)) - 1);
        drafted = drafter.draft(text, std::max(n_remain < 0 ? room : std::min(room, n_remain - 1), 0), llama_time_us());
        row     = 0;

        common_batch batch(ctx);
        batch.add(text.back(), n_past++, 0, true);
        for (size_t i = 0; i < drafted.size(); ++i) {
            batch.add(drafted[i], n_past + llama_pos(i), 0, true);
        }
        return llama_process(ctx, LLAMA_PROCESS_TYPE_DECODE, batch.get()) == 0;
    }

    // Of the logits to sample from.
    int output() const { return row; }

  private:
    llama_context *       ctx;
    const common_params & params;

    bool              has_decided = false, is_on = false;
    fv_lookup_drafter drafter;
    llama_tokens      drafted;
    int               row = -1;
};
