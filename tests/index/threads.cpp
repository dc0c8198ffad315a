// Threads that sample different rows of one context, and spell their tokens, must get what one thread gets.
#include "llama-cpp.h"

#include <cstdio>
#include <string>
#include <thread>
#include <vector>

constexpr int N_ROWS = 8, N_DRAWS = 8;

static void draw(llama_context * ctx, int row, std::string * pieces) {
    const llama_vocab *     vocab = llama_model_get_vocab(llama_get_model(ctx));
    const llama_sampler_ptr chain(llama_sampler_chain_init(llama_sampler_chain_default_params()));
    if (row % 2) { // a grammar reads the text of every token
        llama_sampler_chain_add(chain.get(), llama_sampler_init_grammar(vocab, R"(root ::= (" a" [a-z]{3})+)", "root"));
    }
    llama_sampler_chain_add(chain.get(), llama_sampler_init_top_k(40));
    llama_sampler_chain_add(chain.get(), llama_sampler_init_dist(row));
    for (int i = 0; i < N_DRAWS; ++i) {
        char              piece[64];
        const llama_token token = llama_sampler_sample(chain.get(), ctx, row);
        pieces[i].assign(piece, llama_token_to_piece(vocab, token, piece, sizeof piece, 0, true));
    }
}

// A fresh model each time, since its caches fill only once.
static std::vector<std::string> draw_all(const char * path, bool at_once) {
    const llama_model_ptr model(llama_model_load_from_file(path, llama_model_default_params()));
    llama_context_params  params = llama_context_default_params();
    params.n_threads = params.n_threads_batch = 2;
    const llama_context_ptr ctx(llama_init_from_model(model.get(), params));

    llama_batch batch = llama_batch_init(N_ROWS, 0, 1);
    for (int & row = batch.n_tokens = 0; row < N_ROWS; ++row) {
        batch.token[row]     = 300 + 1000 * row;
        batch.pos[row]       = row;
        batch.seq_id[row][0] = 0;
        batch.n_seq_id[row] = batch.logits[row] = 1;
    }
    GGML_ASSERT(llama_decode(ctx.get(), batch) == 0);
    llama_batch_free(batch);
    llama_get_logits_ith(ctx.get(), 0); // as on stock, the first read after a batch sorts the rows

    std::vector<std::string> pieces(N_ROWS * N_DRAWS);
    std::vector<std::thread> threads;
    for (int row = 0; row < N_ROWS; ++row) {
        if (at_once) {
            threads.emplace_back(draw, ctx.get(), row, &pieces[row * N_DRAWS]);
        } else {
            draw(ctx.get(), row, &pieces[row * N_DRAWS]);
        }
    }
    for (std::thread & thread : threads) {
        thread.join();
    }
    return pieces;
}

int main(int, char ** argv) {
    llama_backend_init();
    const std::vector<std::string> found = draw_all(argv[1], true), wanted = draw_all(argv[1], false);

    int n_different = 0;
    for (size_t i = 0; i < wanted.size(); ++i) {
        n_different += found[i] != wanted[i];
    }
    std::printf("%d of %zu draws differ\n", n_different, wanted.size());
}
