// Options of a request that llama-server would drop in silence.
#pragma once

#include "../server-common.h"
#include "../server-schema.h"
#include "../server-stream.h"

#include <set>
#include <stdexcept>

// OpenAI's clients send fields that this server lacks, so only a request that asks for it is held to the known ones.
inline void fv_refuse_unknown_options(const json & body, const common_params & params, bool is_chat) {
    if (!json_value(body, "refuse_unknown_options", false)) {
        return;
    }
    std::set<std::string> known = {"refuse_unknown_options", "model", "user", "stream", "id_slot", "prompt"};
    if (is_chat) { // these are read before the schema is
        known.insert({"messages", "add_generation_prompt", "continue_final_message", "chat_template_kwargs", "echo",
                      "tools", "tool_choice", "parallel_tool_calls", "response_format", "top_logprobs",
                      "reasoning_effort", "thinking_budget_tokens"});
    }
    task_params unused;
    for (const auto & field : server_schema::make_llama_cmpl_schema(params, unused)) {
        known.insert(field->name.begin(), field->name.end());
    }
    for (const auto & entry : body.items()) {
        if (!known.count(entry.key())) {
            throw std::invalid_argument("there is no option \"" + entry.key() + "\" here");
        }
    }
}

// The chat page offers tools of its own with every message, and names its conversation in a header.
inline void fv_warn_of_dropped_tools(const server_http_req & request, const json & body, const json & template_caps) {
    const bool shows_tools =
        json_value(template_caps, "supports_tools", false) || json_value(template_caps, "supports_tool_calls", false);
    if (!shows_tools && !json_value(body, "tools", json::array()).empty() &&
        server_stream_conv_id_from_headers(request.headers).empty()) {
        SRV_WRN("%s", "The request offers tools, but this chat template cannot show them to the model, so none will "
                      "be called. Use another model, or --chat-template-file.\n");
    }
}

// As in OpenAI's route, `dimensions` keeps an embedding's first values, which are then normalised again.
inline void fv_shorten_embeddings(const json & body, int normalize, std::vector<std::vector<float>> & embeddings) {
    if (!body.contains("dimensions") || body.at("dimensions").is_null()) {
        return;
    }
    for (std::vector<float> & values : embeddings) {
        const int64_t wanted = body.at("dimensions").is_number_integer() ? body.at("dimensions").get<int64_t>() : 0;
        if (wanted < 1 || wanted > int64_t(values.size())) {
            throw std::invalid_argument("\"dimensions\" must be a whole number from 1 to " +
                                        std::to_string(values.size()));
        }
        values.resize(wanted);
        common_embd_normalize(values.data(), values.data(), int(wanted), normalize);
    }
}
