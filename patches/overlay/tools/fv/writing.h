// Has a model write texts side by side, a token at a time.
#pragma once

#include "llama-cpp.h"

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <numeric>
#include <random>
#include <stdexcept>
#include <utility>
#include <vector>

constexpr int TEXT_LENGTH = 32;

inline void require(bool holds, const char * problem) {
    if (!holds) {
        throw std::runtime_error(problem);
    }
}

// The probabilities that a row of logits stands for.
struct distribution {
    static constexpr float NEGLIGIBLE = 24; // nats below the leader; leaving these out spares most calls to exp

    const float *      logits;
    llama_token        leader;
    std::vector<float> weights;
    double             total = 0;

    distribution(const float * row, int n_vocab)
        : logits(row), leader(llama_token(std::max_element(row, row + n_vocab) - row)), weights(n_vocab) {
        for (int id = 0; id < n_vocab; ++id) {
            if (const float gap = row[leader] - row[id]; !(gap >= NEGLIGIBLE)) {
                total += weights[id] = std::exp(-gap);
            }
        }
        require(std::isfinite(total), "the model's logits are not finite");
    }

    llama_token draw(std::mt19937 & random) const {
        double left = total * double(random()) / 0x1p32;
        for (size_t id = 0; id < weights.size(); ++id) {
            if ((left -= weights[id]) < 0) {
                return llama_token(id);
            }
        }
        return leader;
    }

    double log_total() const { return logits[leader] + std::log(total); }

    double divergence_of(const distribution & other) const {
        double sum = 0;
        for (size_t id = 0; id < weights.size(); ++id) {
            sum += weights[id] > 0 ? weights[id] * double(logits[id] - other.logits[id]) : 0;
        }
        return sum / total - log_total() + other.log_total();
    }
};

inline llama_context_params context_params(int texts, int threads) {
    llama_context_params params = llama_context_default_params();
    params.n_seq_max = params.n_batch = params.n_ubatch = texts;
    params.n_threads = params.n_threads_batch = threads;

    params.n_ctx        = texts * (TEXT_LENGTH + 1);
    params.kv_unified   = true;
    params.pooling_type = LLAMA_POOLING_TYPE_NONE;
    return params;
}

inline llama_context_ptr new_context(llama_model * model, const llama_context_params & params) {
    llama_context_ptr ctx(llama_init_from_model(model, params));
    require(bool(ctx), "the context could not be made");
    require(llama_get_memory(ctx.get()) && llama_get_causal_attn(ctx.get()), "the model does not generate text");
    return ctx;
}

// Adds one token to each text. Some architectures cannot build a graph with no logits, so the first always has them.
inline void decode(llama_context * ctx, const std::vector<llama_token> & tokens, llama_pos position, bool with_logits) {
    const std::unique_ptr<llama_batch_ext, void (*)(llama_batch_ext *)> batch(llama_batch_ext_init(ctx),
                                                                              llama_batch_ext_free);
    for (int text = 0; text < int(tokens.size()); ++text) {
        const llama_pos on_every_axis[4] = {position, position, position, 0};
        llama_batch_ext_add_token(batch.get(), text, tokens[text]);
        llama_batch_ext_set_pos(batch.get(), text, on_every_axis);
        llama_batch_ext_set_output_logits(batch.get(), text, with_logits || text == 0);
    }
    require(llama_process(ctx, LLAMA_PROCESS_TYPE_DECODE, batch.get()) == 0, "decoding failed");
    llama_synchronize(ctx);
}

// A text opens with a token drawn evenly from the vocabulary, which reaches every language that the model knows.
// With `is_everyday`, every second text instead follows the user's data, or else opens with a word that the model uses.
struct openings {
    unsigned                 seed;
    bool                     is_everyday = false;
    std::vector<llama_token> data        = {};
};

// Calls look(text, its next token's distribution). The first context chooses the tokens, and the others follow it.
// Returns all that was written in each place.
template <class F>
std::vector<std::vector<llama_token>> write_texts(const std::vector<llama_context *> & contexts, int count,
                                                  const openings & from, F look) {
    const llama_vocab * vocab   = llama_model_get_vocab(llama_get_model(contexts[0]));
    const int           n_vocab = llama_vocab_n_tokens(vocab), texts = int(llama_n_seq_max(contexts[0]));
    const llama_token   start = llama_vocab_get_add_bos(vocab) ? llama_vocab_bos(vocab) : LLAMA_TOKEN_NULL;

    std::mt19937                          random(from.seed);
    std::vector<llama_token>              tokens(texts), words(1);
    std::vector<size_t>                   places(texts);
    std::vector<std::vector<llama_token>> written(texts);
    words.resize(std::max(llama_tokenize(vocab, "The", 3, words.data(), 1, false, false), 0));

    for (int step = 0; step * texts < count; ++step) {
        const int at = step % TEXT_LENGTH;
        for (int text = 0; text < texts; ++text) {
            const bool is_everyday = from.is_everyday && text % 2;
            if (is_everyday && !from.data.empty()) {
                places[text] = at == 0 ? random() : places[text] + 1;
                tokens[text] = from.data[places[text] % from.data.size()];
            } else if (at == 0 || llama_vocab_is_eog(vocab, tokens[text])) {
                tokens[text] = is_everyday && !words.empty() ? words[random() % words.size()] : random() % n_vocab;
            } else if (is_everyday) {
                words.push_back(tokens[text]);
            }
        }
        for (llama_context * ctx : contexts) {
            if (at == 0) {
                llama_memory_clear(llama_get_memory(ctx), true);
            }
            if (at == 0 && start != LLAMA_TOKEN_NULL) {
                decode(ctx, std::vector(texts, start), 0, false);
            }
            decode(ctx, tokens, at + (start != LLAMA_TOKEN_NULL), true);
        }
        for (int text = 0; text < texts; ++text) {
            const float * logits = llama_get_logits_ith(contexts[0], text);
            require(logits != nullptr, "the model gives no logits");
            const distribution next(logits, n_vocab);
            look(text, next);
            written[text].push_back(std::exchange(tokens[text], next.draw(random)));
        }
        std::printf("done %d\n", texts);
        std::fflush(stdout);
    }
    return written;
}
