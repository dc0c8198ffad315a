// Drafts for llama-completion, which goes on sampling one token at a time: a token that was drafted has its logits
// already.
#pragma once

#include "fv/draft-head.h"
#include "fv/turns.h"
#include "speculative.h"

class fv_lookahead {
  public:
    // Call this before the model is loaded. A head must read the whole prompt, which a prompt cache would skip.
    static void prepare(common_params & params) {
        params.fv_takes_head &= writes_straight_on(params) && params.path_prompt_cache.empty();
        fv_take_draft_head(params, 1);
    }

    fv_lookahead(llama_model * model, llama_context * ctx, common_params & params)
        : ctx(ctx), params(params), free_drafts(fv_free_drafts(ctx)), chooser(ctx, free_drafts) {
        if (params.fv_takes_head) {
            common_params own = common_base_params_to_speculative(params);

            loaded_head                      = common_speculative_init_from_params(own, model, ctx);
            params.speculative.draft.ctx_tgt = ctx;
            params.speculative.draft.ctx_dft = loaded_head->context();
            head.reset(loaded_head->context() ? common_speculative_init(params.speculative, 1) : nullptr);
        }
    }

    // The model has just decoded these tokens of the prompt, in one batch that ends at `n_past`.
    bool read(const llama_tokens & tokens, int n_past) {
        if (!head || has_decided) {
            return true;
        }
        common_batch batch(ctx);
        for (size_t i = 0; i < tokens.size(); ++i) {
            batch.add(tokens[i], llama_pos(n_past - tokens.size() + i), 0, i + 1 == tokens.size());
        }
        return common_speculative_process(head.get(), batch);
    }

    // For the last token of `text`, which the model has just written.
    bool serves(const llama_tokens & text, int n_past) {
        if (!has_decided) {
            has_decided = true;
            is_on       = writes_straight_on(params) && !fv_why_no_lookups(llama_get_model(ctx), params);
            common_speculative_begin(head.get(), 0, {text.begin(), text.end() - 1});
        }
        return is_on && int(text.size()) == n_past + 1;
    }

    bool decode(const llama_tokens & text, int & n_past, int n_remain) {
        const bool has_more = row >= 0 && row < int(drafted.size());
        if (has_more && drafted[row] == text.back()) {
            ++row, ++n_past;
            return true;
        }
        const bool replays = has_more && int(drafted.size()) > free_drafts;
        const int  first   = replays ? n_past - row - 1 : n_past;
        if (replays && !before_draft.load_tgt(ctx, 0, LLAMA_STATE_SEQ_FLAGS_PARTIAL_ONLY)) {
            return false;
        }
        if (head && !replays && !drafted.empty()) {
            fv_speculative_accept_other(head.get(), 0, uint16_t(row));
        }
        if (!forget_from(first)) {
            return false;
        }
        drafted = replays ? llama_tokens() : make_draft(text, n_remain);
        if (int(drafted.size()) > free_drafts) {
            before_draft.update_tgt(ctx, 0, LLAMA_STATE_SEQ_FLAGS_PARTIAL_ONLY);
        }
        common_batch batch(ctx);
        for (int at = first; at <= n_past + int(drafted.size()); ++at) {
            batch.add(at <= n_past ? text[at] : drafted[at - n_past - 1], at, 0, at >= n_past);
        }
        row = n_past++ - first;
        return llama_process(ctx, LLAMA_PROCESS_TYPE_DECODE, batch.get()) == 0 &&
               common_speculative_process(head.get(), batch);
    }

    // Of the logits to sample from.
    int output() const { return row; }

  private:
    llama_context *       ctx;
    const common_params & params;
    const int             free_drafts;

    common_speculative_init_result_ptr loaded_head;
    common_speculative_ptr             head;

    bool                     has_decided = false, is_on = false;
    fv_draft_chooser         chooser;
    common_prompt_checkpoint before_draft;
    llama_tokens             drafted;
    int                      row = -1;

    static bool writes_straight_on(const common_params & params) {
        return !fv_takes_turns(params) && !params.interactive && !params.ctx_shift && params.grp_attn_n == 1 &&
               !params.prompt_cache_all;
    }

    bool forget_in_head(int position) const {
        return !head || llama_memory_seq_rm(llama_get_memory(loaded_head->context()), 0, position, -1);
    }

    bool forget_from(int position) const {
        return llama_memory_seq_rm(llama_get_memory(ctx), 0, position, -1) && forget_in_head(position);
    }

    llama_tokens make_draft(const llama_tokens & text, int n_remain) {
        const int n_past = int(text.size()) - 1;
        const int room   = std::min(int(llama_n_ctx(ctx)) - n_past - 2, int(llama_n_ubatch(ctx)) - 1);
        const int most   = std::max(n_remain < 0 ? room : std::min(room, n_remain - 1), 0);

        llama_tokens found = chooser.choose(text, most, true, head && most > 0);
        if (chooser.asks_model) {
            const llama_tokens prompt(text.begin(), text.end() - 1);
            common_speculative_get_draft_params(head.get(), 0) = {true, most, n_past, text.back(), &prompt, &found};
            common_speculative_draft(head.get());
            forget_in_head(n_past);
        }
        return found;
    }
};
