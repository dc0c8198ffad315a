// Our fused operations.
//
// They are GGML_OP_CUSTOM nodes, which no other backend claims, marked so that the CPU backend gives them
// scratch memory and barriers. Sources are listed in order; those in brackets may be null.
#pragma once

#include "ggml.h"

#include <string.h>

enum ggml_fv_op {
    // codes, tokens -> each token's code as +1 and -1
    GGML_FV_EXPAND_CODES,
    // f16 or f32 matrix, x -> matrix . x
    GGML_FV_MAP,
    // x, [gain], one to three ternary, Q8_0 or Q4_0 matrices -> their products, end to end. A gain adds an RMS norm
    // first.
    GGML_FV_LINEAR,
    // x, [gain], gate, up -> activation(gate . x) * (up . x)
    GGML_FV_GATED,
    // x, [gain], [residual], [rows of the residual] -> rms_norm(x) * gain + residual; with no gain, x + residual
    GGML_FV_NORM,
    // q, k, v, [q gain], [k gain], turns, K cache, V cache, K cells, V cells -> normed and rotated q; fills both
    GGML_FV_ROTATE_STORE,
    // q, K, V, mask, [cells of the mask's columns], [tokens wanted], K cells -> attention. scales: the softmax's.
    GGML_FV_ATTEND,
    // codes, query, [i16 prior] -> logits. scales: the prior's step and offset.
    GGML_FV_LOGITS,
    // null, states -> an ordinary model's head . states, exact where it matters. job: see ggml-fv-index.h.
    GGML_FV_INDEXED_HEAD,
    // state, tokens -> those rows of the head . state, with the same job
    GGML_FV_HEAD_ROWS,
    // matrix of one of ggml's types, x -> matrix . x
    GGML_FV_PRODUCT,
};

enum ggml_fv_activation { GGML_FV_GELU, GGML_FV_SILU, GGML_FV_SQUARED_RELU };

struct ggml_fv_params {
    int32_t      op;
    float        eps;
    float        scales[3];
    uint8_t      activation;
    bool         input_norm; // a ternary product norms its input once more, with no gain
    const void * job;
};

enum {
    GGML_FV_MARK      = 0x46564f50,
    GGML_FV_MARK_SLOT = 6, // in op_params, past what a custom op keeps there

    GGML_FV_STRIP_ROWS    = 16, // ternary matrices are padded to a multiple of this many rows
    GGML_FV_GROUP_TOKENS  = 64, // and the code table to this many
    GGML_FV_HALF_MULTIPLE = 16, // GGML_FV_ATTEND needs rows of a multiple of this length
    GGML_FV_MAX_CODE_BITS = 1024,
    GGML_FV_MAX_COLS      = 32768, // 256 times a ternary row's sum must fit 32 bits

    GGML_FV_MAX_INDEXED_ROWS = 16, // a batch that wants more is scoring text, and takes the plain head
};

// A linear or gated node whose x is a GGML_FV_NORM may list that node's sources again from here on. That keeps their
// memory from being reused, so the two can run as one.
enum { GGML_FV_NORM_SOURCES = 5 };

static inline bool ggml_fv_is_op(const struct ggml_tensor * node) {
    return node->op == GGML_OP_CUSTOM && node->op_params[GGML_FV_MARK_SLOT] == GGML_FV_MARK;
}

static inline struct ggml_fv_params ggml_fv_get_params(const struct ggml_tensor * node) {
    struct ggml_fv_params params;
    memcpy(&params, node->op_params + GGML_FV_MARK_SLOT + 1, sizeof params);
    return params;
}

static inline struct ggml_fv_params ggml_fv_job_params(enum ggml_fv_op op, const void * job) {
    const struct ggml_fv_params params = {op, 0, {0}, 0, false, job};
    return params;
}

// Makes a node one of ours, keeping its shape and sources.
static inline void ggml_fv_set_op(struct ggml_tensor * node, struct ggml_fv_params params) {
    const struct {
        ggml_custom_op_t function;
        int              n_tasks;
    } custom = {NULL, GGML_N_TASKS_MAX};

    node->op = GGML_OP_CUSTOM;
    memcpy(node->op_params, &custom, sizeof custom);
    node->op_params[GGML_FV_MARK_SLOT] = GGML_FV_MARK;
    memcpy(node->op_params + GGML_FV_MARK_SLOT + 1, &params, sizeof params);
}

static inline struct ggml_tensor * ggml_fv_new_op(struct ggml_context * ctx, struct ggml_fv_params params,
                                                  int64_t length, int64_t count, struct ggml_tensor * const * sources,
                                                  size_t n_sources) {
    GGML_ASSERT(n_sources <= GGML_MAX_SRC);
    struct ggml_tensor * node = ggml_new_tensor_2d(ctx, GGML_TYPE_F32, length, count);
    memcpy(node->src, sources, n_sources * sizeof *sources);
    ggml_fv_set_op(node, params);
    return node;
}
