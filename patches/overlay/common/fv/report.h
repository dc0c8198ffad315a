// Which kernels, index and draft a model gets on this CPU, and why not. `fv inspect`, /props and the chat page show it.
#pragma once

#include "common.h"
#include "drafting.h"
#include "json.h"
#include "llama-fv.h"
#include "speculative.h"

#include <algorithm>
#include <map>

inline common_json fv_text_or_null(const char * text) {
    return text ? common_json(std::string(text)) : common_json();
}

// For each type of matrix, why some of them do not get our kernels, or null.
inline std::map<std::string, const char *> fv_weight_types(const llama_model * model) {
    using found = std::map<std::string, const char *>;

    found      types;
    const auto note = [](ggml_type type, const char * reason, void * data) {
        std::string name = ggml_type_name(type);
        std::transform(name.begin(), name.end(), name.begin(),
                       [](unsigned char letter) { return std::toupper(letter); });
        const char *& known = (*static_cast<found *>(data))[name];
        known               = known ? known : reason;
    };
    llama_fv_model_weights(model, note, &types);
    return types;
}

inline common_json fv_index_report(const llama_model * model) {
    const llama_fv_index_info info = llama_fv_model_index_info(model);
    return {{"path", fv_text_or_null(info.path)},
            {"in_use", !info.reason},
            {"reason", fv_text_or_null(info.reason)},
            {"is_missing", info.is_missing},
            {"is_own", info.is_own},
            {"saving", info.code_bits ? common_json(double(info.saving)) : common_json()},
            {"code_bits", info.code_bits},
            {"fewest_rows", info.fewest_rows},
            {"head_bytes", uint64_t(info.head_bytes)},
            {"token_bytes", uint64_t(info.token_bytes)}};
}

inline std::string fv_draft_kinds(const llama_model * model, const common_params & params) {
    std::string names = fv_why_no_lookups(model, params) ? "" : "lookups in the context";
    for (const common_speculative_type kind : params.speculative.types) {
        names += kind == COMMON_SPECULATIVE_TYPE_NONE
                     ? ""
                     : (names.empty() ? "" : ", ") + common_speculative_type_to_str(kind);
    }
    return names;
}

// One line, for people.
inline std::string fv_summary(const llama_model * model, const common_params & params) {
    std::string text = std::string(llama_fv_kernels_name()) + " kernels";
    for (const auto & [type, reason] : fv_weight_types(model)) {
        text += reason && text.find(reason) == std::string::npos ? ", but ggml's for " + type + " since " + reason : "";
    }
    const llama_fv_index_info index = llama_fv_model_index_info(model);
    text += index.reason ? std::string("; no index since ") + index.reason : "; a code index";
    return text +
           (fv_draft_kinds(model, params).empty() ? "; no drafts" : "; drafts by " + fv_draft_kinds(model, params));
}

// `draft` is null unless a draft model is loaded.
inline common_json fv_report(const llama_model * model, const llama_model * draft, const common_params & params) {
    common_json weights = common_json::object();
    for (const auto & [type, reason] : fv_weight_types(model)) {
        weights[type] = {{"kernel", reason ? "ggml" : "tuned"}, {"reason", fv_text_or_null(reason)}};
    }
    const std::string kinds = fv_draft_kinds(model, params), path = params.speculative.draft.mparams.path;

    const common_json drafting = {
        {"kinds", fv_text_or_null(kinds.empty() ? nullptr : kinds.c_str())},
        {"reason", fv_text_or_null(kinds.empty() ? fv_why_no_lookups(model, params) : nullptr)},
        {"model", fv_text_or_null(path.empty() ? nullptr : path.c_str())},
        {"index", draft ? fv_index_report(draft) : common_json()}};
    return {{"kernels", llama_fv_kernels_name()},
            {"weights", weights},
            {"index", fv_index_report(model)},
            {"draft", drafting},
            {"summary", fv_summary(model, params)}};
}
