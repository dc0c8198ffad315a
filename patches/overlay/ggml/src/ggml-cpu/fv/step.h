// A step is one node of a graph, or several that run as one.
#pragma once

#include "ggml.h"

#include <array>
#include <vector>

namespace fv {

enum class step_kind {
    GGML, // left to ggml's own code
    MATMUL,
    GATED,
    EXPERTS,
    ATTENTION,
    NORM,
    GLU,
    ROPE,
    HADAMARD,
    CONV,
    DELTA_NET,
    // These have no counterpart in ggml. ggml-fv.h defines them.
    NORM_MATMUL,
    NORM_ADD,
    ROPE_STORE,
    EXPAND_CODES,
    CODE_LOGITS,
    INDEXED_HEAD,
    HEAD_ROWS,
    ABSORBED, // by another step
};

constexpr int MOST_MATRICES = 4; // that share one input

struct step {
    step_kind     kind;
    int           index; // of the node in its graph
    ggml_tensor * node;

    // The other nodes that it stands for. Each operation says which.
    std::array<const ggml_tensor *, MOST_MATRICES - 1> fused = {};

    const float *   rope_table = nullptr;
    const int64_t * indices    = nullptr; // each token's own cell of the cache, or each sequence's row of states

    bool is_small    = false; // so one thread runs it, and needs no barrier before another small one
    int  next_matmul = -1;    // the step whose weights are fetched while threads wait
};

} // namespace fv
