// What our graph needs to know of a model, beyond what llama.cpp keeps for every one.
#pragma once

#include "family.h"

#include <memory>
#include <vector>

struct llm_graph_context;
struct llm_graph_params;

struct fv_design {
    // A layer's matrices, in the order of the file's ternary scales.
    enum matrix { Q, K, V, O, GATE, UP, DOWN, N_MATRICES };

    const fv_family * family     = nullptr;
    bool              is_ternary = false;
    bool              input_norm = false;
    bool              has_codes  = false;

    // These are metadata, not tensors, so that they can be checked while no data is loaded.
    uint32_t           code_bits    = 0;
    float              prior_step   = 0;
    float              prior_offset = 0;
    std::vector<float> ternary_scales;

    ggml_tensor * codes      = nullptr;
    ggml_tensor * prior      = nullptr;
    ggml_tensor * input_map  = nullptr;
    ggml_tensor * output_map = nullptr;
};

std::unique_ptr<llm_graph_context> fv_build_graph(const fv_design & design, const llm_graph_params & params);
