// One row of logits from an index, and how its estimates are replaced after the graph has run.
#pragma once

#include "ggml-backend.h"
#include "ggml-fv-index.h"
#include "llama-sampler-reach.h"

// An index finds this many of the likeliest tokens all but surely, and those with this share of the leader's
// probability.
constexpr int   FV_SURE_RANKS = 128;
constexpr float FV_SURE_SHARE = 1e-3f;

struct fv_estimated_row {
    ggml_backend_t            cpu;
    const ggml_fv_index_job & job;
    ggml_fv_index_row &       kept;
    float *                   logits;

    void make_exact(std::vector<llama_token> tokens) const;
    void complete() const;
    void prepare_for_sampler(llama_sampler_reach reach) const;

  private:
    bool  keeps_a_trusted_leader(const std::vector<llama_token> & lowered) const;
    float lowest_that_matters(const std::vector<bool> & is_lowered, size_t n_ranks, bool by_probability) const;
    void  secure_leaders(const std::vector<llama_token> & lowered, size_t n_ranks, bool by_probability) const;
};
