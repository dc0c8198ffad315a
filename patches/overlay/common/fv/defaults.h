// The defaults of `fv run`, `fv chat` and `fv serve`, which set FV_DEFAULTS. Each applies only where the user has said
// nothing, whether in config.ini, a variable or a flag.
#pragma once

#include "arg.h"
#include "common.h"
#include "header.h"
#include "log.h"
#include "preset.h"
#include "speculative.h"
#include "turns.h"

#include <algorithm>
#include <cstring>
#include <set>
#include <stdexcept>

class fv_defaults {
  public:
    // A tool that another of our commands starts for itself must not take settings that were meant for the user's.
    static bool ignores_config() { return !common_get_env("FV_NO_CONFIG").empty(); }

    void note_given(const common_arg & option) { given.insert(option.args.begin(), option.args.end()); }

    void note_given(const common_preset & preset) {
        for (const auto & entry : preset.options) {
            note_given(entry.first);
        }
    }

    void apply(const common_params_context & parser) {
        common_params & params = parser.params;

        params.fv_defaults = !common_get_env("FV_DEFAULTS").empty() && !params.usage;
        if (!params.fv_defaults) {
            return;
        }
        for (const common_arg & option : parser.options) {
            if (option.has_value_from_env()) {
                note_given(option);
            }
        }
        const fv_header model(params.model.path);
        if (parser.ex == LLAMA_EXAMPLE_COMPLETION) {
            answer_once(params, model);
        }
        if (parser.ex == LLAMA_EXAMPLE_SERVER) {
            serve_embeddings(params, model);
        }
        const auto & kinds = params.speculative.types;
        if (parser.ex == LLAMA_EXAMPLE_COMPLETION &&
            size_t(std::count(kinds.begin(), kinds.end(), COMMON_SPECULATIVE_TYPE_NONE)) < kinds.size() &&
            common_get_env("LLAMA_ARG_SPEC_TYPE").empty()) {
            throw std::invalid_argument("error: only --spec-type none applies here; other drafts are for `fv chat`");
        }
        choose_template_engine(params);
        leave_out_trailing_eos(params, model, parser.ex);
        choose_drafting(params, model);
    }

  private:
    std::set<std::string> given; // every name of each option that the user has set

    template <class T> void set(const char * option, T & setting, T value) const {
        if (!given.count(option)) {
            setting = value;
        }
    }

    // As a Unix tool: standard output holds the answer alone.
    void answer_once(common_params & params, const fv_header & model) const {
        if (!given.count("--verbose") && !given.count("--perf")) {
            set("--verbosity", params.verbosity, int32_t(LOG_LEVEL_WARN));
            common_log_set_verbosity_thold(params.verbosity);
        }
        set("--warmup", params.warmup, false); // the prompt comes next, and would only wait for it

        const bool has_template = model.has("tokenizer.chat_template") || !params.chat_template.empty();
        const bool takes_turns  = fv_takes_turns(params);
        if (!takes_turns) {
            params.text_only = true;
            set("--conversation", params.conversation_mode,
                has_template && !params.prompt.empty() ? COMMON_CONVERSATION_MODE_ENABLED
                                                       : COMMON_CONVERSATION_MODE_DISABLED);
        }
        const bool uses_template = has_template && params.conversation_mode != COMMON_CONVERSATION_MODE_DISABLED;
        if (uses_template) {
            set("--jinja", params.use_jinja, true); // without it, the tool knows only the commonest templates
        }
        if (uses_template && !takes_turns) {
            params.single_turn = true;
            set("--display-prompt", params.display_prompt, false);
        }
        if (takes_turns &&
            (params.enable_reasoning != -1 || params.default_template_kwargs.count("reasoning_effort"))) {
            throw std::invalid_argument("error: the reasoning options reach only the first turn here; use `fv chat`");
        }
        if (!uses_template && !params.system_prompt.empty()) {
            throw std::invalid_argument("error: a system prompt needs a chat template, and none is in use; "
                                        "put its text in the prompt");
        }
    }

    // For a model that can do nothing else.
    void serve_embeddings(common_params & params, const fv_header & model) const {
        const std::string own = model.architecture() + ".";

        const bool is_encoder =
            model.is_false(own + "attention.causal") && model.has("tokenizer.ggml.seperator_token_id");
        const bool pools = model.count(own + "pooling_type") > 0;
        if (!is_encoder && !pools) {
            return;
        }
        params.embedding = true;
        if (!pools && !given.count("--rerank")) {
            const bool scores = model.has_tensor("cls.output.weight") || model.has_tensor("cls.weight");
            set("--pooling", params.pooling_type, scores ? LLAMA_POOLING_TYPE_RANK : LLAMA_POOLING_TYPE_MEAN);
        }
        // A text that attends both ways must fit one batch.
        const int32_t longest = int32_t(std::clamp(model.count(own + "context_length"), 512u, 8192u));
        set("--batch-size", params.n_batch, longest);
        set("--ubatch-size", params.n_ubatch, params.n_batch);
    }

    // Under Jinja, any name but this one would be taken for the template's whole text.
    void choose_template_engine(common_params & params) const {
        const std::string & text = params.chat_template;
        if (!text.empty() && text != "chatml" && text.find('{') == std::string::npos) {
            set("--jinja", params.use_jinja, false);
        }
    }

    // Release 0.1 kept a training tokenizer's trailing EOS, and no other writer has this key. llama-completion aborts
    // on any decoder that has one.
    static void leave_out_trailing_eos(common_params & params, const fv_header & model, llama_example tool) {
        constexpr const char * KEY = "tokenizer.ggml.add_eos_token";

        const bool has_encoder = model.has_tensor("enc.output_norm.weight");
        const bool is_unwanted =
            model.has("tokenizer.ggml.leftmost_added_tokens") || (tool == LLAMA_EXAMPLE_COMPLETION && !has_encoder);
        const bool is_overridden = std::any_of(params.kv_overrides.begin(), params.kv_overrides.end(),
                                               [&](const auto & each) { return std::strcmp(each.key, KEY) == 0; });
        if (model.is_true(KEY) && is_unwanted && !params.embedding && !is_overridden) {
            string_parse_kv_override((std::string(KEY) + "=bool:false").c_str(), params.kv_overrides);
        }
    }

    // llama.cpp recognises some heads by their contents and others by their names, and takes a whole model for no
    // draft.
    static common_speculative_type kind_of_draft(const std::string & path) {
        const fv_header   draft(path);
        const std::string architecture = draft.architecture(), name = path.substr(path.find_last_of("/\\") + 1);
        if (draft.has_count(architecture + ".block_count")) {
            if (const auto known = common_speculative_types_from_gguf(path); !known.empty()) {
                return known.front();
            }
        }
        if (architecture == "eagle3") {
            return COMMON_SPECULATIVE_TYPE_DRAFT_EAGLE3;
        }
        return architecture == "gemma4-assistant" || name.find("mtp-") != std::string::npos
                   ? COMMON_SPECULATIVE_TYPE_DRAFT_MTP
                   : COMMON_SPECULATIVE_TYPE_DRAFT_SIMPLE;
    }

    void choose_drafting(common_params & params, const fv_header & model) const {
        auto & types = params.speculative.types;
        auto & draft = params.speculative.draft;
        if (!draft.mparams.path.empty() && draft.mparams.hf_repo.empty()) {
            set("--spec-type", types, {kind_of_draft(draft.mparams.path)});
        }
        params.fv_chooses_drafts = !given.count("--spec-type");
        params.fv_takes_head     = params.fv_chooses_drafts && draft.mparams.empty() &&
                                   (model.has_draft_head() || !common_get_env("FV_DRAFT_HEAD").empty());
        // Each token that a head drafts costs a pass over the vocabulary, and a hybrid a copy of its state.
        if (params.fv_takes_head) {
            set("--spec-draft-n-max", draft.n_max, 2);
        }
        // Checking four drafted tokens takes under twice a token's time, so only likely ones are worth drafting.
        if (std::count(types.begin(), types.end(), COMMON_SPECULATIVE_TYPE_DRAFT_SIMPLE)) {
            set("--spec-draft-n-max", draft.n_max, 4);
            set("--spec-draft-p-min", draft.p_min, 0.6f);
        }
    }
};
