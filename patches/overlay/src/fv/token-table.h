// Token texts in one block of memory with a flat hash index. A std::string for each token, in both a vector
// and a map, costs 30 MB and most of the start-up time at 262,144 tokens.
#pragma once

#include "llama.h"

#include <algorithm>
#include <cstring>
#include <forward_list>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

// Points at a record in a fv_token_table: the token's id, then its text and a zero. The loader reads tokens as
// C strings, so none holds a zero of its own.
class fv_token_text {
  public:
    static constexpr size_t HEADER = sizeof(llama_token);

    fv_token_text() : record("\0\0\0\0") {}
    explicit fv_token_text(const char * record) : record(record) {}

    llama_token id() const {
        llama_token value;
        std::memcpy(&value, record, sizeof value);
        return value;
    }

    size_t       size() const { return std::strlen(data()); }
    size_t       length() const { return size(); }
    const char * data() const { return record + HEADER; }
    const char * c_str() const { return data(); }
    char         back() const { return view().back(); }

    std::string_view view() const { return {data(), size()}; }
    std::string      substr(size_t at, size_t count) const { return std::string(view().substr(at, count)); }

         operator std::string_view() const { return view(); }
         operator std::string() const { return {data(), size()}; }
    bool operator==(std::string_view other) const { return view() == other; }

  private:
    const char * record;
};

// Stands in for std::unordered_map<std::string, llama_token>, as far as llama-vocab.cpp uses one.
class fv_token_table {
  public:
    using entry = std::optional<std::pair<std::string_view, llama_token>>;

    // `text_of(i)` is asked only for its length.
    template <class F> void reserve(size_t n_tokens, F text_of) {
        size_t bytes = 1; // offset 0 marks a free slot
        for (size_t i = 0; i < n_tokens; ++i) {
            const size_t length = std::strlen(text_of(i));
            bytes += fv_token_text::HEADER + (length ? length : LONGEST_PLACEHOLDER) + 1;
        }
        if (bytes > UINT32_MAX) {
            throw std::runtime_error("the vocabulary holds more than 4 GB of text");
        }
        records.reserve(bytes);
        records.assign(1, 0);
        slots.assign(n_tokens + n_tokens / 2 + 1, 0);
    }

    fv_token_text add(std::string_view text, llama_token id) {
        GGML_ASSERT(records.size() + fv_token_text::HEADER + text.size() < records.capacity());
        uint32_t & slot = slots[slot_of(text)];
        if (slot) {
            throw std::runtime_error("the vocabulary holds the token '" + std::string(text) + "' twice");
        }
        slot = uint32_t(records.size());
        ++n_records;
        append_record(records, text, id);
        return text_at(slot);
    }

    // Holds a text that look-ups do not find.
    fv_token_text keep(std::string_view text, llama_token id) {
        append_record(unlisted.emplace_front(), text, id);
        return fv_token_text(unlisted.front().data());
    }

    entry find(std::string_view text) const {
        const uint32_t offset = slots.empty() ? 0 : slots[slot_of(text)];
        return offset ? entry({text_at(offset).view(), text_at(offset).id()}) : end();
    }

    entry  end() const { return std::nullopt; }
    size_t size() const { return n_records; }
    size_t count(std::string_view text) const { return find(text) ? 1 : 0; }

    llama_token at(std::string_view text) const {
        if (const entry found = find(text)) {
            return found->second;
        }
        throw std::out_of_range("the vocabulary has no token '" + std::string(text) + "'");
    }

    // The tokens that could be markers such as <end_of_turn>: those holding '<' or '[', and those that
    // `is_control` accepts. Where two markers fit one role, the first in a whole std::unordered_map's order gets it.
    // That order is kept by using as many buckets, and by including every token that shares a marker's bucket.
    template <class F> std::unordered_map<std::string, llama_token> markers(F is_control) const {
        std::unordered_map<std::string, llama_token> found;
        found.reserve(n_records);
        std::vector<bool> has_marker(found.bucket_count());
        std::string       key;
        each_text([&](fv_token_text text) {
            const std::string_view view = text.view();
            if (is_control(text.id()) ||
                std::any_of(view.begin(), view.end(), [](char c) { return c == '<' || c == '['; })) {
                has_marker[found.bucket(key.assign(view))] = true;
            }
        });
        each_text([&](fv_token_text text) {
            if (has_marker[found.bucket(key.assign(text.view()))]) {
                found.emplace(key, text.id());
            }
        });
        return found;
    }

  private:
    static constexpr size_t LONGEST_PLACEHOLDER = 32; // the loader names an empty token [EMPTY_<id>]

    std::vector<char>                    records;
    std::vector<uint32_t>                slots; // offsets into `records`
    std::forward_list<std::vector<char>> unlisted;
    size_t                               n_records = 0;

    fv_token_text text_at(size_t offset) const { return fv_token_text(records.data() + offset); }

    static void append_record(std::vector<char> & to, std::string_view text, llama_token id) {
        const size_t at = to.size();
        to.resize(at + sizeof id + text.size() + 1);
        std::memcpy(&to[at], &id, sizeof id);
        text.copy(&to[at + sizeof id], text.size());
    }

    size_t slot_of(std::string_view text) const {
        size_t slot = size_t(uint64_t(uint32_t(std::hash<std::string_view>{}(text))) * slots.size() >> 32);
        while (slots[slot] && text_at(slots[slot]).view() != text) {
            slot = slot + 1 == slots.size() ? 0 : slot + 1;
        }
        return slot;
    }

    template <class F> void each_text(F visit) const {
        for (size_t at = 1; at < records.size(); at += fv_token_text::HEADER + text_at(at).size() + 1) {
            visit(text_at(at));
        }
    }
};
