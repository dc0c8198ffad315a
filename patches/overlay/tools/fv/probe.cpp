// Answers questions about a model over stdin and stdout, for `fv verify` and `fv eval`.
//
//   fv-probe MODEL [--context N] [--batch N] [--threads N] [--flash-attn 0|1] [--cache-type T] [--lora FILE]
//
// A message is a u32 byte count and that many bytes, in the machine's byte order. A request is one command byte
// and a message; its answer is one message. The first message sent is the vocabulary size, as an i32.
//
//   t  text   -> tokens, with nothing added        T  text -> tokens, as for a prompt
//   d  tokens -> text                             e  nothing -> EOS, then every token that ends generation
//   l  tokens -> one message for each position: its f32 logits, some of them a code index's estimates
//   x  tokens -> the same, as llama_get_logits_ith gives them
//   s  tokens -> for each token after the first: its f32 log-probability, and 1.0 if it was the likeliest
#include "llama-fv.h"

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <map>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#ifdef _WIN32
#include <fcntl.h>
#include <io.h>
#endif

namespace {

void require(bool holds, const char * problem) {
    if (!holds) {
        throw std::runtime_error(problem);
    }
}

template <class T> void send(const T * values, size_t count) {
    const auto size = uint32_t(count * sizeof(T));
    require(std::fwrite(&size, sizeof size, 1, stdout) == 1 &&
                (size == 0 || std::fwrite(values, size, 1, stdout) == 1) && std::fflush(stdout) == 0,
            "cannot write the answer");
}

template <class T> std::vector<T> receive() {
    uint32_t size = 0;
    require(std::fread(&size, sizeof size, 1, stdin) == 1 && size % sizeof(T) == 0, "the request is malformed");
    std::vector<T> values(size / sizeof(T));
    require(size == 0 || std::fread(values.data(), size, 1, stdin) == 1, "the request is cut short");
    return values;
}

// Calls a llama.cpp function that returns minus the size it needs when its buffer is too small.
template <class T, class F> void send_result(size_t guess, F fill) {
    std::vector<T> result(guess + 2);
    int            count = fill(result.data(), int(result.size()));
    if (count < 0) {
        result.resize(-count);
        count = fill(result.data(), int(result.size()));
    }
    send(result.data(), count);
}

template <class F>
void each_logits(llama_context * ctx, const std::vector<llama_token> & tokens, F use, bool exact = true) {
    require(tokens.size() <= llama_n_ctx(ctx), "more tokens than the context holds");
    llama_memory_clear(llama_get_memory(ctx), false);
    for (size_t first = 0; first < tokens.size(); first += llama_n_batch(ctx)) {
        const int count = int(std::min<size_t>(llama_n_batch(ctx), tokens.size() - first));

        const std::unique_ptr<llama_batch_ext, void (*)(llama_batch_ext *)> batch(llama_batch_ext_init(ctx),
                                                                                  llama_batch_ext_free);
        for (int i = 0; i < count; ++i) {
            const auto position = llama_pos(first + i);
            require(llama_batch_ext_add_token(batch.get(), 0, tokens[position]) == i,
                    "a token is not in the vocabulary");
            llama_batch_ext_set_pos(batch.get(), i, &position);
            llama_batch_ext_set_output_logits(batch.get(), i, true);
        }
        require(llama_process(ctx, LLAMA_PROCESS_TYPE_DECODE, batch.get()) == 0, "decoding failed");
        for (int i = 0; i < count; ++i) {
            use(first + i, exact ? llama_get_logits_ith(ctx, i) : llama_fv_get_estimated_logits_ith(ctx, i));
        }
    }
}

void send_scores(llama_context * ctx, int n_vocab, const std::vector<llama_token> & tokens) {
    require(!tokens.empty() && tokens.back() >= 0 && tokens.back() < n_vocab, "a token is not in the vocabulary");
    std::vector<float> scores;
    each_logits(ctx, {tokens.begin(), tokens.end() - 1}, [&](size_t position, const float * logits) {
        const llama_token next = tokens[position + 1];
        require(next >= 0 && next < n_vocab, "a token is not in the vocabulary");
        const float peak  = *std::max_element(logits, logits + n_vocab);
        double      total = 0;
        for (int id = 0; id < n_vocab; ++id) {
            total += std::exp(logits[id] - peak);
        }
        scores.push_back(logits[next] - peak - float(std::log(total)));
        scores.push_back(logits[next] == peak ? 1.0f : 0.0f);
    });
    send(scores.data(), scores.size());
}

void send_ends(const llama_vocab * vocab) {
    std::vector<llama_token> ends = {llama_vocab_eos(vocab)};
    for (llama_token id = 0; id < llama_vocab_n_tokens(vocab); ++id) {
        if (llama_vocab_is_eog(vocab, id)) {
            ends.push_back(id);
        }
    }
    send(ends.data(), ends.size());
}

void serve(llama_context * ctx, const llama_vocab * vocab) {
    const int32_t n_vocab = llama_vocab_n_tokens(vocab);
    send(&n_vocab, 1);
    for (int command; (command = std::getchar()) != EOF;) {
        if (command == 't' || command == 'T') {
            const auto        bytes = receive<char>();
            const std::string text(bytes.begin(), bytes.end());
            send_result<llama_token>(text.size(), [&](llama_token * to, int room) {
                return llama_tokenize(vocab, text.data(), int(text.size()), to, room, command == 'T', true);
            });
            continue;
        }
        const auto tokens = receive<llama_token>();
        if (command == 'd') {
            send_result<char>(tokens.size() * 8, [&](char * to, int room) {
                return llama_detokenize(vocab, tokens.data(), int(tokens.size()), to, room, false, false);
            });
        } else if (command == 'e') {
            send_ends(vocab);
        } else if (command == 's') {
            send_scores(ctx, n_vocab, tokens);
        } else {
            require(command == 'l' || command == 'x', "unknown command");
            each_logits(ctx, tokens, [&](size_t, const float * logits) { send(logits, n_vocab); }, command == 'x');
        }
    }
}

ggml_type type_named(const std::string & name) {
    for (const ggml_type type : {GGML_TYPE_F16, GGML_TYPE_F32, GGML_TYPE_Q8_0}) {
        if (name == ggml_type_name(type)) {
            return type;
        }
    }
    throw std::runtime_error("the cache type must be f16, f32 or q8_0");
}

void log_errors(ggml_log_level level, const char * text, void *) {
    if (level == GGML_LOG_LEVEL_ERROR) {
        std::fputs(text, stderr);
    }
}

void run(int argc, char ** argv) {
    std::map<std::string, std::string> options = {{"--context", "1024"}, {"--batch", "128"},      {"--threads", "2"},
                                                  {"--flash-attn", "1"}, {"--cache-type", "f16"}, {"--lora", ""}};
    require(argc % 2 == 0, "usage: fv-probe MODEL [--OPTION VALUE]...");
    for (int i = 2; i < argc; i += 2) {
        require(options.count(argv[i]), "unknown option");
        options[argv[i]] = argv[i + 1];
    }

    llama_log_set(log_errors, nullptr);
    llama_backend_init();
    const std::unique_ptr<llama_model, void (*)(llama_model *)> model(
        llama_model_load_from_file(argv[1], llama_model_default_params()), llama_model_free);
    require(bool(model), "the model did not load");

    llama_context_params params = llama_context_default_params();
    params.n_ctx                = std::stoi(options["--context"]);
    params.n_batch = params.n_ubatch = std::stoi(options["--batch"]);
    params.n_threads = params.n_threads_batch = std::stoi(options["--threads"]);
    params.type_k = params.type_v = type_named(options["--cache-type"]);
    params.flash_attn_type =
        options["--flash-attn"] == "1" ? LLAMA_FLASH_ATTN_TYPE_AUTO : LLAMA_FLASH_ATTN_TYPE_DISABLED;
    params.swa_full = false;
    const std::unique_ptr<llama_context, void (*)(llama_context *)> ctx(llama_init_from_model(model.get(), params),
                                                                        llama_free);
    require(bool(ctx), "the context could not be made");

    if (!options["--lora"].empty()) {
        llama_adapter_lora * adapter = llama_adapter_lora_init(model.get(), options["--lora"].c_str());
        float                scale   = 1;
        require(adapter && llama_set_adapters_lora(ctx.get(), &adapter, 1, &scale) == 0, "the adapter did not load");
    }
    serve(ctx.get(), llama_model_get_vocab(model.get()));
}

} // namespace

int main(int argc, char ** argv) {
#ifdef _WIN32
    _setmode(_fileno(stdin), _O_BINARY);
    _setmode(_fileno(stdout), _O_BINARY);
#endif
    try {
        run(argc, argv);
    } catch (const std::exception & error) {
        std::fprintf(stderr, "fv-probe: %s\n", error.what());
        return 1;
    }
}
