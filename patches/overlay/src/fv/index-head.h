// A context's use of its model's code index.
#pragma once

#include "context-tokens.h"
#include "ggml-fv.h"
#include "llama-graph.h"

#include <array>
#include <atomic>
#include <map>
#include <mutex>
#include <set>
#include <string>

struct fv_index;

// These replace the estimates in every row, or in one output's, before a caller reads them.
void fv_complete_logits(llama_context * ctx);
void fv_complete_logits(llama_context * ctx, int32_t output);

class fv_index_head {
  public:
    bool is_allowed = true;

    fv_index_head(const llama_model & model, ggml_backend_t cpu);

    // Decides for the whole batch, so that the last piece of a long one is treated like the others.
    void begin_batch(int n_outputs, const llama_cparams & cparams, const llama_adapter_loras & loras,
                     const llama_adapter_cvec & cvec, const std::map<llama_seq_id, llama_sampler *> & samplers);

    // The pass that turns a finished graph's matmul with the head into the indexed operation.
    void edit_graph(const llm_graph_params & params);

    void swap_rows(size_t first, size_t second);
    void set_sequence_tokens(llama_seq_id sequence, const llama_token * tokens, size_t count);

    // Any thread may call these. `logits` are all of the context's.
    bool has_estimates(size_t row);
    void make_exact(float * logits, size_t row, std::vector<llama_token> tokens);
    void prepare_for_sampler(float * logits, size_t row, const llama_sampler * sampler);
    void complete_for_reading(float * logits, size_t row);

  private:
    struct graph_input;

    const llama_model & model;
    const fv_index &    index;
    ggml_backend_t      cpu;

    ggml_fv_index_job                                       job;
    std::array<ggml_fv_index_row, GGML_FV_MAX_INDEXED_ROWS> rows;
    std::map<llama_seq_id, fv_context_tokens>               sequences;

    bool                  is_wanted  = false;
    int                   rows_taken = 0;
    std::atomic<bool>     was_read_whole{false};
    std::set<std::string> reasons_given;
    std::mutex            computing;

    void use_plain_head(const std::string & reason);
    void begin_ubatch(const llama_ubatch & ubatch, int n_rows);

    template <class F> void with_estimates(float * logits, size_t row, F use);
};
