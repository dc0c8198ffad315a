// The distinct tokens of one sequence. Of all rare tokens these are the likeliest to come next, and the codes know
// nothing of that, so their logits are always computed.
#pragma once

#include "ggml-fv-index.h"

class fv_context_tokens {
  public:
    const std::vector<ggml_fv_seen_token> & sorted() const { return seen; }

    void add(int32_t token, int32_t position) {
        if (position < end) {
            go_back_to(position);
        }
        end = position + 1;

        const auto is_before = [&](const ggml_fv_seen_token & each) { return each.token < token; };
        const auto place     = std::partition_point(seen.begin(), seen.end(), is_before);
        if (place == seen.end() || place->token != token) {
            seen.insert(place, {token, position});
        }
    }

  private:
    static constexpr int32_t LONGEST_DRAFT = 64;

    std::vector<ggml_fv_seen_token> seen;
    int32_t                         end = 0;

    // A short way back takes back a draft. A long one may be a context shift, which keeps the later tokens.
    void go_back_to(int32_t position) {
        const auto is_later = [&](const ggml_fv_seen_token & each) { return each.position >= position; };
        if (position == 0 || end - position <= LONGEST_DRAFT) {
            seen.erase(std::remove_if(seen.begin(), seen.end(), is_later), seen.end());
            return;
        }
        for (ggml_fv_seen_token & each : seen) {
            each.position = std::min(each.position, position - 1);
        }
    }
};
