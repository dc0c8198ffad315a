// A context's use of its model's code index. The static functions are what llama_context calls.
#pragma once

#include "ggml-fv-index.h"
#include "ggml-fv.h"
#include "llama.h"

#include <array>
#include <mutex>
#include <set>
#include <string>

struct llm_graph_params;

// What a sampler does to the logits before it narrows them down.
struct fv_sampler_reach {
    std::vector<llama_token> raised;
    std::vector<llama_token> lowered;
    bool                     any_token = false; // could win, or could change which does
};

fv_sampler_reach fv_reach_of(const llama_sampler * sampler);

class fv_index_head {
  public:
    // Decides for the whole batch, so that the last piece of a long one is treated like the others.
    static void begin_batch(llama_context & ctx, int n_outputs);

    // The model's graph, with its product with the head turned into the indexed operation.
    static ggml_cgraph * build_graph(llama_context & ctx, const llm_graph_params & params);

    static void swap_rows(llama_context & ctx, size_t first, size_t second);

    // Null if that output has no estimates.
    static ggml_fv_index_row * estimated_row(llama_context & ctx, int32_t output);

    static void make_exact(llama_context & ctx, int32_t output, std::vector<llama_token> tokens);
    static void settle(llama_context & ctx, int32_t output, fv_sampler_reach reach);

  private:
    struct graph_input;

    ggml_fv_index_job                                       job;
    std::array<ggml_fv_index_row, GGML_FV_MAX_INDEXED_ROWS> rows;

    bool                  is_wanted  = false;
    int                   rows_taken = 0;
    std::set<std::string> reasons_given;
    std::mutex            computing; // callers may sample a batch's outputs on several threads

    static void attach(llama_context & ctx, const llm_graph_params & params);
    static void place_logits(llama_context & ctx, const llm_graph_params & params);

    void stand_aside(const std::string & reason);
};
