// Lets a model write its own text, for `fv index`. The head is its output matrix.
//
//   fv-sample states MODEL THREADS COUNT FILE   writes COUNT hidden states to FILE, and prints the head's name
//   fv-sample check  MODEL THREADS COUNT        compares the index with the plain head on other text, and prints JSON
#include "llama-cpp.h"
#include "llama-fv.h"

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <cstdio>
#include <cstring>
#include <fstream>
#include <random>
#include <stdexcept>
#include <string>
#include <vector>

namespace {

constexpr int TEXT_LENGTH = 32;
constexpr int STATE_TEXTS = 32; // written side by side
constexpr int CHECK_TEXTS = 12; // few enough for the index to serve them

void require(bool holds, const char * problem) {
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

llama_context_params context_params(int texts, int threads) {
    llama_context_params params = llama_context_default_params();
    params.n_seq_max = params.n_batch = params.n_ubatch = texts;
    params.n_threads = params.n_threads_batch = threads;

    params.n_ctx        = texts * (TEXT_LENGTH + 1);
    params.kv_unified   = true;
    params.pooling_type = LLAMA_POOLING_TYPE_NONE;
    return params;
}

llama_context_ptr new_context(llama_model * model, const llama_context_params & params) {
    llama_context_ptr ctx(llama_init_from_model(model, params));
    require(bool(ctx), "the context could not be made");
    require(llama_get_memory(ctx.get()) && llama_get_causal_attn(ctx.get()), "the model does not generate text");
    return ctx;
}

// Adds one token to each text. Some architectures cannot build a graph with no logits, so the first always has them.
void decode(llama_context * ctx, const std::vector<llama_token> & tokens, llama_pos position, bool with_logits) {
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

// Each text opens with one token drawn evenly from the vocabulary, which reaches every language that the model knows.
// The first context chooses the tokens, and the others follow it.
template <class F> void write_texts(const std::vector<llama_context *> & contexts, int count, unsigned seed, F look) {
    const llama_vocab * vocab   = llama_model_get_vocab(llama_get_model(contexts[0]));
    const int           n_vocab = llama_vocab_n_tokens(vocab), texts = int(llama_n_seq_max(contexts[0]));
    const llama_token   start = llama_vocab_get_add_bos(vocab) ? llama_vocab_bos(vocab) : LLAMA_TOKEN_NULL;

    std::mt19937             random(seed);
    std::vector<llama_token> tokens(texts);
    for (int step = 0; step * texts < count; ++step) {
        const int at = step % TEXT_LENGTH;
        for (llama_token & token : tokens) {
            token = at == 0 || llama_vocab_is_eog(vocab, token) ? llama_token(random() % n_vocab) : token;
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
            tokens[text] = next.draw(random);
        }
        std::printf("done %d\n", texts);
        std::fflush(stdout);
    }
}

// Watches the graph for the matmul with the head, which serves every architecture alike.
struct hidden_state_recorder {
    std::string        head;
    std::vector<float> states;

    static bool watch(ggml_tensor * node, bool asking, void * self) {
        if (asking) {
            const std::string weights = node->op == GGML_OP_MUL_MAT ? node->src[0]->name : "";
            return (weights == "output.weight" || weights == "token_embd.weight") && ggml_nelements(node) > 0 &&
                   ggml_is_contiguous(node->src[1]) && node->src[1]->type == GGML_TYPE_F32;
        }
        auto &              recorder = *static_cast<hidden_state_recorder *>(self);
        const ggml_tensor * x        = node->src[1];
        recorder.head                = node->src[0]->name;
        recorder.states.resize(recorder.states.size() + ggml_nelements(x));
        ggml_backend_tensor_get(x, &*(recorder.states.end() - ggml_nelements(x)), 0, ggml_nbytes(x));
        return true;
    }
};

void record_hidden_states(llama_model * model, int threads, int count, const char * path) {
    hidden_state_recorder recorder;
    llama_context_params  params = context_params(STATE_TEXTS, threads);
    params.cb_eval               = hidden_state_recorder::watch;
    params.cb_eval_user_data     = &recorder;
    write_texts({new_context(model, params).get()}, count, 1, [&](int, const distribution &) {
        require(!recorder.head.empty(), "the model's logits do not come from an output matrix");
    });
    std::ofstream file(path, std::ios::binary);
    file.write(reinterpret_cast<const char *>(recorder.states.data()), recorder.states.size() * sizeof(float));
    if (!file.flush()) {
        throw std::runtime_error(std::string("cannot write ") + path + ": " + std::strerror(errno) +
                                 ". Free some space, or set TMPDIR to another folder.");
    }
    std::printf("%s\n", recorder.head.c_str());
}

void check_index(llama_model * model, int threads, int count) {
    const auto indexed = new_context(model, context_params(CHECK_TEXTS, threads));
    const auto plain   = new_context(model, context_params(CHECK_TEXTS, threads));
    llama_fv_set_use_index(plain.get(), false);

    int    positions = 0, same = 0;
    double divergence = 0, rows = 0;
    write_texts({plain.get(), indexed.get()}, count, 2, [&](int text, const distribution & wanted) {
        const int          n_vocab = int(wanted.weights.size());
        const distribution found(llama_fv_get_estimated_logits_ith(indexed.get(), text), n_vocab);
        ++positions;
        same += found.leader == wanted.leader;
        divergence += wanted.divergence_of(found);
        for (int id = 0; id < n_vocab; ++id) {
            rows += std::fabs(found.logits[id] - wanted.logits[id]) < 1e-4f;
        }
    });
    std::printf(R"({"positions": %d, "same_top_token": %.6f, "mean_kl": %.6g, "computed_rows": %.0f})"
                "\n",
                positions, double(same) / positions, std::max(divergence / positions, 0.0), rows / positions);
}

void log_errors(ggml_log_level level, const char * text, void *) {
    if (level == GGML_LOG_LEVEL_ERROR) {
        std::fputs(text, stderr);
    }
}

void run(const std::vector<std::string> & words) {
    const bool records = words.size() == 5 && words[0] == "states";
    require(records || (words.size() == 4 && words[0] == "check"),
            "usage: fv-sample states MODEL THREADS COUNT FILE, or fv-sample check MODEL THREADS COUNT");
    llama_log_set(log_errors, nullptr);
    llama_backend_init();

    llama_model_params params = llama_model_default_params();
    params.n_gpu_layers       = 0; // an index serves only a head on the CPU
    const llama_model_ptr model(llama_model_load_from_file(words[1].c_str(), params));
    require(bool(model), "the model did not load");
    require(llama_vocab_n_tokens(llama_model_get_vocab(model.get())) > 0, "the model has no vocabulary");
    require(!llama_model_has_encoder(model.get()) && !llama_model_is_diffusion(model.get()),
            "the model does not generate text from left to right");
    if (records) {
        record_hidden_states(model.get(), std::stoi(words[2]), std::stoi(words[3]), words[4].c_str());
    } else {
        check_index(model.get(), std::stoi(words[2]), std::stoi(words[3]));
    }
}

} // namespace

int main(int argc, char ** argv) {
    try {
        run({argv + 1, argv + argc});
    } catch (const std::exception & error) {
        std::fprintf(stderr, "fv-sample: %s\n", error.what());
        return 1;
    }
}
