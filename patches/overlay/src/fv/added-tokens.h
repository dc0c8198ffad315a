// Finds added tokens as Hugging Face's `tokenizers` does: left to right, taking the longest at each place.
// llama.cpp's own search takes the longest anywhere first, and scans the text once for every token.
#pragma once

#include "llama-vocab.h"

#include <algorithm>
#include <string_view>
#include <vector>

class fv_added_tokens {
  public:
    static bool is_wanted(const gguf_context * file) {
        const int64_t id = gguf_find_key(file, "tokenizer.ggml.leftmost_added_tokens");
        return id >= 0 && gguf_get_kv_type(file, id) == GGUF_TYPE_BOOL && gguf_get_val_bool(file, id);
    }

    void load(const llama_vocab & vocab, const std::vector<llama_token> & ids) {
        for (const llama_token id : ids) {
            const auto & data = vocab.get_token_data(id);
            tokens.push_back({data.text, id, (data.attr & (LLAMA_TOKEN_ATTR_CONTROL | LLAMA_TOKEN_ATTR_UNKNOWN)) != 0});
            starts_token[uint8_t(tokens.back().text[0])] = true;
        }
        std::sort(tokens.begin(), tokens.end(), [](const token & a, const token & b) { return a.text < b.text; });
    }

    bool is_loaded() const { return !tokens.empty(); }

    // Replaces `fragments` with the stretches of text and the added tokens between them.
    template <class Fragments> void split(const std::string & text, bool parse_special, Fragments & fragments) const {
        fragments.clear();
        auto   last  = fragments.before_begin();
        size_t plain = 0;
        for (size_t at = 0; at < text.size();) {
            const token * match =
                starts_token[uint8_t(text[at])] ? longest(std::string_view(text).substr(at), parse_special) : nullptr;
            if (!match) {
                ++at;
                continue;
            }
            if (plain < at) {
                last = fragments.emplace_after(last, text, plain, at - plain);
            }
            last  = fragments.emplace_after(last, match->id);
            plain = at += match->text.size();
        }
        if (plain < text.size()) {
            fragments.emplace_after(last, text, plain, text.size() - plain);
        }
    }

  private:
    struct token {
        std::string_view text;
        llama_token      id;
        bool             is_special;
    };

    std::vector<token> tokens; // sorted, so those that share a prefix are neighbours, with the shortest first
    bool               starts_token[256] = {};

    const token * longest(std::string_view text, bool parse_special) const {
        const token * best = nullptr;
        auto          from = tokens.begin(), to = tokens.end();
        for (size_t i = 0; i < text.size() && from != to; ++i) {
            const auto byte = uint8_t(text[i]);
            from = std::partition_point(from, to, [&](const token & t) { return uint8_t(t.text[i]) < byte; });
            to   = std::partition_point(from, to, [&](const token & t) { return uint8_t(t.text[i]) == byte; });
            if (from != to && from->text.size() == i + 1) {
                best = parse_special || !from->is_special ? &*from : best;
                ++from;
            }
        }
        return best;
    }
};
