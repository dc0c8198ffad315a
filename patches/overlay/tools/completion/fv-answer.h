// One answer of llama-completion: the reasoning options that shape it, and whether it was cut short.
#pragma once

#include "chat.h"
#include "common.h"
#include "log.h"
#include "sampling.h"

#include <algorithm>

class fv_answer {
  public:
    explicit fv_answer(const common_params & params) : params(params) {}

    // The prompt, with the options that the server would give the template. A budget for reasoning replaces `sampler`.
    std::string apply_template(const common_chat_templates * templates, common_chat_templates_inputs inputs,
                               const llama_model * model, common_sampler *& sampler) {
        inputs.chat_template_kwargs = params.default_template_kwargs;
        inputs.enable_thinking      = params.enable_reasoning != 0;
        inputs.reasoning_format     = COMMON_REASONING_FORMAT_AUTO; // or some templates' tags stay unknown

        chat = common_chat_templates_apply(templates, inputs);
        text = chat.generation_prompt;
        if (params.sampling.reasoning_budget_tokens >= 0 && can_think()) {
            budgeted.reset(sampler = budgeted_sampler(model));
        }
        return chat.prompt.str();
    }

    void add(const llama_context * ctx, llama_token token) {
        has_ended = llama_vocab_is_eog(llama_model_get_vocab(llama_get_model(ctx)), token);
        if (can_think() && !has_ended) {
            text += common_token_to_piece(ctx, token);
        }
    }

    // `n_remain` is what is left of the token limit.
    void warn_if_cut(int n_remain, bool met_reverse_prompt, int n_ctx) const {
        if (!params.text_only || params.n_predict == 0 || met_reverse_prompt) {
            return;
        }
        const char * what =
            is_thinking() ? "The model was still reasoning, and gave no answer" : "The answer was cut short";
        if (!has_ended && n_remain == 0) {
            LOG_WRN("%s: it reached the limit of %d tokens. Raise -n.\n", what, params.n_predict);
        } else if (!has_ended) {
            LOG_WRN("%s: the context of %d tokens is full. Raise -c, or shorten the prompt.\n", what, n_ctx);
        } else if (is_thinking()) {
            LOG_WRN("%s: it ended there. Try again, or add --reasoning off.\n", what);
        }
    }

  private:
    const common_params & params;

    common_chat_params chat;
    common_sampler_ptr budgeted;
    std::string        text; // from the start of the model's turn
    bool               has_ended = false;

    bool can_think() const { return !chat.thinking_start_tag.empty() && !chat.thinking_end_tags.empty(); }

    bool is_thinking() const {
        const size_t start = can_think() ? text.rfind(string_strip(chat.thinking_start_tag)) : std::string::npos;
        const auto   ends  = [&](const std::string & tag) { return text.find(string_strip(tag), start) != text.npos; };
        return start != std::string::npos &&
               std::none_of(chat.thinking_end_tags.begin(), chat.thinking_end_tags.end(), ends);
    }

    common_sampler * budgeted_sampler(const llama_model * model) const {
        const auto tokens = [&](const std::string & words) {
            return common_tokenize(llama_model_get_vocab(model), words, false, true);
        };
        common_params_sampling sampling = params.sampling;
        sampling.generation_prompt      = chat.generation_prompt;
        sampling.reasoning_budget_start = tokens(chat.thinking_start_tag);
        for (const std::string & tag : chat.thinking_end_tags) {
            sampling.reasoning_budget_end.push_back(tokens(tag));
        }
        sampling.reasoning_budget_forced = tokens(sampling.reasoning_budget_message + chat.thinking_end_tags.front());
        // A schema describes the answer alone here, so the template's opening must not be fed to it.
        if (common_grammar_needs_prefill(sampling.grammar)) {
            sampling.grammar = {COMMON_GRAMMAR_TYPE_USER, common_grammar_value(sampling.grammar)};
        }
        return common_sampler_init(model, sampling);
    }
};
