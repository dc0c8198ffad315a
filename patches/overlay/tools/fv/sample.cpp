// Lets a model write its own text, for `fv index` and `fv freeze`. The head is its output matrix.
//
//   fv-sample states  MODEL THREADS COUNT FILE             writes COUNT hidden states, and prints the head's name
//   fv-sample usage   MODEL THREADS COUNT FILE SEED DATA   the same on everyday text too, then each token's frequency
//   fv-sample text    MODEL THREADS COUNT FILE SEED DATA   writes the text itself
//   fv-sample check   MODEL THREADS COUNT                  compares the index with the plain head, and prints JSON
//   fv-sample compare MODEL THREADS COUNT OTHER SEED DATA  compares another file with the model, and prints JSON
//
// DATA is a file of text, which may be empty.
#include "llama-fv.h"
#include "writing.h"

#include <cerrno>
#include <cstring>
#include <fstream>
#include <iterator>
#include <string>

namespace {

constexpr int STATE_TEXTS = 32; // written side by side
constexpr int CHECK_TEXTS = 12; // few enough for the index to serve them

void write_file(const std::string & path, const void * data, size_t size) {
    std::ofstream file(path, std::ios::binary);
    if (!file.write(static_cast<const char *>(data), size).flush()) {
        throw std::runtime_error("cannot write " + path + ": " + std::strerror(errno) +
                                 ". Free some space, or set TMPDIR to another folder.");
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

// A frequency is the mean of the model's predictions, and of the token's share of the data.
void record_usage(llama_model * model, int threads, int count, const std::string & path, const openings & from) {
    hidden_state_recorder recorder;
    llama_context_params  params = context_params(STATE_TEXTS, threads);
    params.cb_eval               = hidden_state_recorder::watch;
    params.cb_eval_user_data     = &recorder;

    std::vector<double> frequencies(from.is_everyday ? llama_vocab_n_tokens(llama_model_get_vocab(model)) : 0);
    write_texts({new_context(model, params).get()}, count, from, [&](int, const distribution & next) {
        require(!recorder.head.empty(), "the model's logits do not come from an output matrix");
        const double share = 1 / (next.total * count);
        for (size_t id = 0; id < frequencies.size(); ++id) {
            frequencies[id] += next.weights[id] * share;
        }
    });
    for (const llama_token token : from.data) {
        frequencies[token] += 1.0 / from.data.size();
    }
    recorder.states.insert(recorder.states.end(), frequencies.begin(), frequencies.end());

    write_file(path, recorder.states.data(), recorder.states.size() * sizeof(float));
    std::printf("%s\n", recorder.head.c_str());
}

void record_text(llama_model * model, int threads, int count, const std::string & path, const openings & from) {
    std::string text;
    for (const auto & tokens : write_texts({new_context(model, context_params(STATE_TEXTS, threads)).get()}, count,
                                           from, [](int, const distribution &) {})) {
        for (const llama_token token : tokens) {
            char      piece[256];
            const int length = llama_token_to_piece(llama_model_get_vocab(model), token, piece, sizeof piece, 0, false);
            text.append(piece, std::max(length, 0));
        }
    }
    write_file(path, text.data(), text.size());
}

struct agreement {
    int    positions = 0, same = 0;
    double divergence = 0;

    void add(const distribution & wanted, const distribution & found) {
        ++positions;
        same += found.leader == wanted.leader;
        divergence += wanted.divergence_of(found);
    }

    void print_with(const char * name, double value) const {
        std::printf(R"({"positions": %d, "same_top_token": %.6f, "mean_kl": %.6g, "%s": %.6g})"
                    "\n",
                    positions, double(same) / positions, std::max(divergence / positions, 0.0), name, value);
    }
};

void check_index(llama_model * model, int threads, int count) {
    const auto indexed = new_context(model, context_params(CHECK_TEXTS, threads));
    const auto plain   = new_context(model, context_params(CHECK_TEXTS, threads));
    llama_fv_set_use_index(plain.get(), false);

    agreement total;
    double    rows = 0;
    write_texts({plain.get(), indexed.get()}, count, {2}, [&](int text, const distribution & wanted) {
        const int          n_vocab = int(wanted.weights.size());
        const distribution found(llama_fv_get_estimated_logits_ith(indexed.get(), text), n_vocab);
        total.add(wanted, found);
        for (int id = 0; id < n_vocab; ++id) {
            rows += std::fabs(found.logits[id] - wanted.logits[id]) < 1e-4f;
        }
    });
    total.print_with("computed_rows", std::round(rows / total.positions));
}

// The two generate one text in turns. This is the median of the ratios of their times.
double speed_over(llama_model * model, llama_model * other, int threads, const std::vector<llama_token> & text) {
    constexpr int TURN = 4;

    const llama_context_ptr contexts[] = {new_context(model, context_params(1, threads)),
                                          new_context(other, context_params(1, threads))};

    std::vector<double> ratios;
    for (int first = 0; first + TURN <= std::min(int(text.size()), TEXT_LENGTH); first += TURN) {
        double times[2];
        for (int which = 0; which < 2; ++which) {
            const int64_t start = llama_time_us();
            for (int at = first; at < first + TURN; ++at) {
                decode(contexts[which].get(), {text[at]}, at, true);
            }
            times[which] = double(llama_time_us() - start + 1);
        }
        ratios.push_back(times[0] / times[1]);
    }
    std::sort(ratios.begin(), ratios.end());
    return ratios.at(ratios.size() / 2);
}

void compare(llama_model * model, llama_model * other, int threads, int count, const openings & from) {
    // Both models are in memory, and each holds every text's logits twice.
    const bool is_huge = llama_vocab_n_tokens(llama_model_get_vocab(model)) > 1 << 20;
    const auto params  = context_params(is_huge ? STATE_TEXTS / 4 : STATE_TEXTS, threads);

    auto first = new_context(model, params), second = new_context(other, params);
    llama_fv_set_use_index(first.get(), false);
    llama_fv_set_use_index(second.get(), false);

    agreement  total;
    const auto texts =
        write_texts({first.get(), second.get()}, count, from, [&](int text, const distribution & wanted) {
            total.add(wanted, {llama_get_logits_ith(second.get(), text), int(wanted.weights.size())});
        });
    first.reset();
    second.reset();
    total.print_with("speed", speed_over(model, other, threads, texts[1]));
}

void log_errors(ggml_log_level level, const char * text, void *) {
    if (level == GGML_LOG_LEVEL_ERROR) {
        std::fputs(text, stderr);
    }
}

// `index` is as for llama_fv_model_load.
llama_model_ptr load(const std::string & path, const char * index) {
    llama_model_params params = llama_model_default_params();
    params.n_gpu_layers       = 0; // an index serves only a head on the CPU

    const char *    name = path.c_str();
    llama_model_ptr model(llama_fv_model_load(&name, 1, params, index));
    require(bool(model), "the model did not load");
    require(llama_vocab_n_tokens(llama_model_get_vocab(model.get())) > 0, "the model has no vocabulary");
    require(!llama_model_has_encoder(model.get()) && !llama_model_is_diffusion(model.get()),
            "the model does not generate text from left to right");
    return model;
}

openings everyday(const llama_model * model, const std::string & seed, const std::string & data_path) {
    std::ifstream     file(data_path, std::ios::binary);
    const std::string text(std::istreambuf_iterator<char>(file), {});

    std::vector<llama_token> tokens(3 * text.size() + 3); // a space may become three bytes
    const int n_tokens = llama_tokenize(llama_model_get_vocab(model), text.data(), int(text.size()), tokens.data(),
                                        int(tokens.size()), false, false);
    require(n_tokens >= 0, "the data could not be tokenized");
    tokens.resize(n_tokens);
    return {unsigned(std::stoul(seed)), true, std::move(tokens)};
}

void run(const std::vector<std::string> & words) {
    const auto is = [&](const char * task, size_t n_words) { return words.size() == n_words && words[0] == task; };
    require(
        is("states", 5) || is("usage", 7) || is("text", 7) || is("check", 4) || is("compare", 7),
        "usage: fv-sample states|usage|text|check|compare MODEL THREADS COUNT ..., as `fv index` and `fv freeze` run it");
    llama_log_set(log_errors, nullptr);
    llama_backend_init();

    const llama_model_ptr model   = load(words[1], is("check", 4) ? nullptr : "off");
    const int             threads = std::stoi(words[2]), count = std::stoi(words[3]);
    const openings        from = words.size() == 7 ? everyday(model.get(), words[5], words[6]) : openings{1};
    if (is("check", 4)) {
        check_index(model.get(), threads, count);
    } else if (is("text", 7)) {
        record_text(model.get(), threads, count, words[4], from);
    } else if (is("compare", 7)) {
        compare(model.get(), load(words[4], "auto").get(), threads, count, from);
    } else {
        record_usage(model.get(), threads, count, words[4], from);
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
