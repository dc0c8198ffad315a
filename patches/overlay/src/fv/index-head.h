// A context's use of its model's code index.
#pragma once

#include "ggml-fv-index.h"
#include "ggml-fv.h"
#include "llama-graph.h"

#include <array>
#include <map>
#include <mutex>
#include <set>
#include <string>

struct fv_index;

// What a sampler does to the logits before it narrows them down.
struct fv_sampler_reach {
    std::vector<llama_token> raised;
    std::vector<llama_token> lowered;
    bool                     any_token = false; // could win, or could change which does
};

fv_sampler_reach fv_reach_of(const llama_sampler * sampler);

// One output's logits, of which some are estimates.
struct fv_estimated_row {
    float *             logits;
    ggml_fv_index_row * kept;
};

class fv_index_head {
  public:
    fv_index_head(const llama_model & model, ggml_backend_t cpu);

    // Decides for the whole batch, so that the last piece of a long one is treated like the others.
    void begin_batch(int n_outputs, const llama_cparams & cparams, const llama_adapter_loras & loras,
                     const llama_adapter_cvec & cvec, const std::map<llama_seq_id, llama_sampler *> & samplers);

    // The pass that turns a finished graph's matmul with the head into the indexed operation.
    void edit_graph(const llm_graph_params & params);

    void swap_rows(size_t first, size_t second);

    // Null if that row of the context's logits has no estimates.
    ggml_fv_index_row * estimates_in(size_t row);

    void make_exact(fv_estimated_row row, std::vector<llama_token> tokens);
    void prepare_for_sampler(fv_estimated_row row, fv_sampler_reach reach);

  private:
    struct graph_input;

    const llama_model & model;
    const fv_index &    index;
    ggml_backend_t      cpu;

    ggml_fv_index_job                                       job;
    std::array<ggml_fv_index_row, GGML_FV_MAX_INDEXED_ROWS> rows;

    bool                  is_wanted  = false;
    int                   rows_taken = 0;
    std::set<std::string> reasons_given;
    std::mutex            computing; // callers may sample a batch's outputs on several threads

    void use_plain_head(const std::string & reason);
};
