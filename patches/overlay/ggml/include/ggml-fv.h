// The operations of our own architectures and of the code index, which ggml lacks.
//
// They are GGML_OP_CUSTOM nodes, which no other backend claims, marked so that the CPU backend gives them
// scratch memory and barriers. Sources are listed in order; those in brackets may be null.
#pragma once

#include "ggml.h"

#include <stdlib.h>
#include <string.h>

enum ggml_fv_op {
    // codes, tokens -> each token's code as +1 and -1
    GGML_FV_EXPAND_CODES,
    // x, [norm weight], one to three matrices -> their matmuls, end to end. A norm weight adds an RMS norm first.
    // The matrices are all of our ternary types, or all in the table of formats.
    GGML_FV_MATMUL,
    // x, [norm weight], gate, up -> activation(gate . x) * (up . x)
    GGML_FV_GATED,
    // x, [norm weight], [residual], [rows of the residual] -> rms_norm(x) * weight + residual, or with no weight
    // x + residual
    GGML_FV_NORM,
    // ggml_fv_rope_source -> normed and rotated q. It also fills both caches.
    GGML_FV_ROPE_STORE,
    // codes, query, [i16 prior] -> logits. scales: the prior's step and offset.
    GGML_FV_LOGITS,
    // null, hidden states -> an ordinary model's logits, exact where it matters. job: see ggml-fv-index.h.
    GGML_FV_INDEXED_HEAD,
    // hidden state, tokens -> those rows of the head . hidden state, with the same job
    GGML_FV_HEAD_ROWS,
};

enum ggml_fv_rope_source {
    GGML_FV_Q,
    GGML_FV_K,
    GGML_FV_V,
    GGML_FV_Q_NORM, // may be null
    GGML_FV_K_NORM, // may be null
    GGML_FV_ROPE_TABLE,
    GGML_FV_K_CACHE,
    GGML_FV_V_CACHE,
    GGML_FV_K_CELLS,
    GGML_FV_V_CELLS,
};

enum ggml_fv_activation { GGML_FV_GELU, GGML_FV_SILU, GGML_FV_SQUARED_RELU };

struct ggml_fv_params {
    int32_t      op;
    float        eps;
    float        scales[3];
    uint8_t      activation;
    bool         input_norm; // a ternary matmul norms its input once more, with no weight
    const void * job;
};

enum {
    GGML_FV_MARK      = 0x46564f50,
    GGML_FV_MARK_SLOT = 6, // in op_params, past what a custom op keeps there

    GGML_FV_STRIP_ROWS    = 16, // ternary matrices are padded to a multiple of this many rows
    GGML_FV_GROUP_TOKENS  = 64, // and the code table to this many
    GGML_FV_HALF_MULTIPLE = 16, // half-precision rows need a multiple of this length
    GGML_FV_MAX_CODE_BITS = 1024,
    GGML_FV_MAX_COLS      = 32768, // 256 times a ternary row's sum must fit 32 bits

    GGML_FV_MAX_INDEXED_ROWS = 16, // a batch that wants more is scoring text, and takes the plain head
};

// A matmul or gated node whose x is a GGML_FV_NORM may list that node's sources again from here on. That keeps their
// memory from being reused, so the two can run as one.
enum { GGML_FV_NORM_SOURCES = 5 };

// FV_KERNEL=ggml leaves a model that stock llama.cpp can run with stock's graph and bits.
static inline bool ggml_fv_is_switched_off(void) {
    const char * named = getenv("FV_KERNEL");
    return named && strcmp(named, "ggml") == 0;
}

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
