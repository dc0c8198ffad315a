// What llama.cpp and the CPU backend both know of our tensor types, and of the code index's nodes.
#pragma once

#include "ggml.h"

#include <cstdlib>
#include <cstring>

enum {
    GGML_FV_STRIP_ROWS    = 16, // ternary matrices are padded to a multiple of this many rows
    GGML_FV_GROUP_TOKENS  = 64, // and the code table to this many
    GGML_FV_HALF_MULTIPLE = 16, // half-precision rows need a multiple of this length
    GGML_FV_MAX_CODE_BITS = 1024,
    GGML_FV_MAX_COLS      = 32768, // 256 times a ternary row's sum must fit 32 bits

    GGML_FV_MAX_INDEXED_ROWS = 16, // a batch that wants more is scoring text, and takes the plain head
};

// FV_KERNEL=ggml leaves a model that stock llama.cpp can run with stock's graph and bits.
inline bool ggml_fv_is_switched_off() {
    const char * named = std::getenv("FV_KERNEL");
    return named && std::strcmp(named, "ggml") == 0;
}

// The CPU backend gives this under the name GGML_FV_CPU.
struct ggml_fv_cpu {
    int          features;    // a sum of fv_feature
    const char * kernel_name; // as FV_KERNEL would give it

    // Null if our kernels multiply these weights.
    const char * (*why_left_to_ggml)(const ggml_tensor * weights);

    bool (*has_left_products_to_ggml)();
};

#define GGML_FV_CPU "ggml_fv_cpu"

// A ternary matrix has its own shape and the strides of the padded one, and keeps this in its op_params.
struct ggml_fv_ternary {
    float   scale;
    int32_t norms_input; // once more, with no weight
};

inline bool ggml_fv_is_ternary(ggml_type type) {
    return type == GGML_TYPE_FV_T2 || type == GGML_TYPE_FV_T1;
}

inline ggml_fv_ternary ggml_fv_ternary_of(const ggml_tensor * weights) {
    ggml_fv_ternary found = {1, false};
    if (ggml_fv_is_ternary(weights->type)) {
        std::memcpy(&found, weights->op_params, sizeof found);
    }
    return found;
}

// A frozen vocabulary is several tensors in a file and one in a graph, which has the embedding's shape and no bytes of
// its own. A graph may look up its rows or multiply by it. If its type is FV_CODE, its `extra` points to this.
struct ggml_fv_codes {
    ggml_tensor * codes;
    ggml_tensor * prior;
    ggml_tensor * input_map;
    ggml_tensor * output_map;

    float prior_step;
    float prior_offset;
    float row_scale;
};

inline bool ggml_fv_is_vocabulary(const ggml_tensor * tensor) {
    return tensor && (tensor->type == GGML_TYPE_FV_CODE || tensor->type == GGML_TYPE_FV_RESIDUAL) && tensor->extra;
}

// The index's nodes are GGML_OP_CUSTOM, which no other backend claims, with a mark of ours. ggml-fv-index.h has the
// job.
enum ggml_fv_op {
    GGML_FV_INDEXED_HEAD, // null, hidden states -> logits, exact where it matters
    GGML_FV_HEAD_ROWS,    // hidden state, tokens -> those rows of the head . hidden state
};

struct ggml_fv_op_params {
    static constexpr int32_t MARK = 0x46564f50;

    // As ggml's custom operations begin.
    ggml_custom_op_t function;
    int              n_tasks;
    void *           userdata;

    int32_t                          mark;
    ggml_fv_op                       op;
    const struct ggml_fv_index_job * job;
};

inline ggml_fv_op_params ggml_fv_get_params(const ggml_tensor * node) {
    ggml_fv_op_params params;
    std::memcpy(&params, node->op_params, sizeof params);
    return params;
}

inline bool ggml_fv_is_op(const ggml_tensor * node) {
    return node->op == GGML_OP_CUSTOM && ggml_fv_get_params(node).mark == ggml_fv_op_params::MARK;
}

// Makes a node one of ours, keeping its shape and sources.
inline void ggml_fv_set_op(ggml_tensor * node, ggml_fv_op op, const ggml_fv_index_job * job) {
    const ggml_fv_op_params params = {nullptr, GGML_N_TASKS_MAX, nullptr, ggml_fv_op_params::MARK, op, job};
    static_assert(sizeof params <= sizeof node->op_params);

    node->op = GGML_OP_CUSTOM;
    std::memcpy(node->op_params, &params, sizeof params);
}
