// A graph as steps. Each node starts as a step of its own, and passes then fuse those that match a pattern.
// A pattern names operations and never a model, and a fused step gives the bits that its nodes would give apart.
#pragma once

#include "step.h"

#include <deque>
#include <memory>

struct ggml_cgraph;

namespace fv {

// A node that has ggml rotate (1, 0) in every pair, which gives each token's cosines and sines under any RoPE options.
struct rope_table {
    ggml_tensor              units, node;
    std::unique_ptr<float[]> values;
};

struct plan {
    const ggml_cgraph * graph;
    std::vector<step>   steps;

    // What steps point into.
    std::deque<rope_table>           rope_tables;
    std::deque<std::vector<int64_t>> indices;

    explicit plan(const ggml_cgraph * graph);

    bool has_ours() const;
};

void fuse_matmuls(plan & plan);
void fuse_norms(plan & plan);
void fuse_convolutions(plan & plan);
void keep_states_in_place(plan & plan);
void find_own_cells(plan & plan);
void skip_unwanted_tokens(plan & plan);
void share_rope_tables(plan & plan);

} // namespace fv
