// Gives the sampler chain only the tokens that can reach its top-k, in place of a record for every token.
//
// top-k is a std::partial_sort, which looks at each record in turn and ignores those that do not beat the k-th best
// so far. Leaving exactly those out changes nothing, even among ties, so a seed gives the same tokens.
#pragma once

#include "common.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <functional>
#include <queue>
#include <vector>

// Past this, llama.cpp's top-k sorts by buckets, whose ties depend on the whole list.
constexpr int FV_LARGEST_SHORTLIST = 128;

// Lists the tokens whose logits the chain changes before its top-k. False if it has none, or could change any.
template <class History>
bool fv_adjusted_tokens(const common_params_sampling & params, const llama_sampler * chain, const History & history,
                        const llama_vocab * vocab, std::vector<llama_token> & adjusted) {
    for (int i = 0; i < llama_sampler_chain_n(chain); ++i) {
        const std::string name = llama_sampler_name(llama_sampler_chain_get(const_cast<llama_sampler *>(chain), i));
        if (name == "top-k") {
            return params.top_k <= FV_LARGEST_SHORTLIST;
        }
        if (name == "logit-bias") {
            int32_t             n_suppressed = 0;
            const llama_token * suppressed   = llama_vocab_get_suppress_tokens(vocab, &n_suppressed);
            adjusted.assign(suppressed, suppressed + n_suppressed);
            for (const llama_logit_bias & bias : params.logit_bias) {
                adjusted.push_back(bias.token);
            }
            // Two biases for one token add up only in a whole list.
            std::sort(adjusted.begin(), adjusted.end());
            if (std::adjacent_find(adjusted.begin(), adjusted.end()) != adjusted.end()) {
                return false;
            }
        } else if (name == "penalties" && size_t(params.penalty_last_n) <= history.capacity) {
            for (size_t back = 0; back < history.size(); ++back) {
                adjusted.push_back(history.rat(back));
            }
        } else if (name[0] != '?') { // the mark of a sampler that is switched off
            return false;
        }
    }
    return false;
}

template <int N> bool fv_any_above(const float * logits, float bar) {
    int above = 0;
    for (int i = 0; i < N; ++i) {
        above |= -int(logits[i] > bar);
    }
    return above != 0;
}

inline void fv_fill_shortlist(const float * logits, int n_vocab, int k, std::vector<llama_token> & adjusted,
                              std::vector<llama_token_data> & shortlist) {
    constexpr int BLOCK = 32;

    adjusted.push_back(n_vocab);
    std::sort(adjusted.begin(), adjusted.end());
    auto next_adjusted = std::lower_bound(adjusted.begin(), adjusted.end(), 0);

    // Adjusted tokens always stay and never raise the bar, so it is no higher than the sort's own.
    std::priority_queue<float, std::vector<float>, std::greater<float>> best;
    shortlist.clear();
    for (int first = 0; first < n_vocab; first += BLOCK) {
        const int end = std::min(first + BLOCK, n_vocab);
        if (first + BLOCK <= *next_adjusted && int(best.size()) == k &&
            !fv_any_above<BLOCK>(logits + first, best.top())) {
            continue;
        }
        for (llama_token id = first; id < end; ++id) {
            if (id == *next_adjusted) {
                next_adjusted = std::upper_bound(next_adjusted, adjusted.end(), id);
            } else if (int(best.size()) < k) {
                best.push(logits[id]);
            } else if (logits[id] > best.top()) {
                best.pop();
                best.push(logits[id]);
            } else {
                continue;
            }
            shortlist.push_back({id, logits[id], 0.0f});
        }
    }
}

// False if the whole list is needed.
template <class Sampler> bool fv_set_shortlist(Sampler & sampler, llama_context * ctx, int index) {
    const llama_vocab *      vocab = llama_model_get_vocab(llama_get_model(ctx));
    std::vector<llama_token> adjusted;
    if (sampler.rbudget || sampler.params.backend_sampling ||
        !fv_adjusted_tokens(sampler.params, sampler.chain, sampler.prev, vocab, adjusted)) {
        return false;
    }
    const float * logits = llama_get_logits_ith(ctx, index);
    GGML_ASSERT(logits != nullptr);
    fv_fill_shortlist(logits, llama_vocab_n_tokens(vocab), sampler.params.top_k, adjusted, sampler.cur);
    sampler.cur_p = {sampler.cur.data(), sampler.cur.size(), -1, false};
    return true;
}
