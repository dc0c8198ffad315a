// One of our models with no chat template is a base model, and has never seen the formats that its callers fall back
// on.
#pragma once

#include <string>

// Joins the messages as they are. It is not stored in the file: the loader puts it among the model's keys.
inline std::string fv_continuing_template(bool with_bos) {
    return std::string(with_bos ? "{{- bos_token -}}" : "") +
           "{%- for message in messages -%}{{- message.content -}}{%- endfor -%}";
}

// Such a template must not put llama-completion in chat mode.
inline bool fv_only_continues(const std::string & text) {
    return text == fv_continuing_template(false) || text == fv_continuing_template(true);
}
