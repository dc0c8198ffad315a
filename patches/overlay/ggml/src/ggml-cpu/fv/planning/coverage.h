// The one place that decides which of ggml's nodes get our kernels. It looks at types and shapes, never at a model.
#pragma once

#include "../kernels/kernels.h"
#include "ggml.h"

namespace fv {

enum class node_kind {
    GGML, // left to ggml's own code, unless a pattern takes it in
    MATMUL,
    ATTENTION,
    NORM,
    GLU,
    ROPE,
    STORE,
    HADAMARD,
    CONV,
    DELTA_NET,
    VOCABULARY, // looks up rows of a frozen one, or multiplies by it
    INDEX,
};

const fv_kernels & selected_kernels();

// False under FV_KERNEL=ggml, and where the CPU has only the scalar kernels and FV_KERNEL does not ask for them.
bool replaces_ggml();

// Null if such a matrix is left to ggml.
const fv_matmul_kernels * kernels_for(ggml_type type, int64_t n_cols, int64_t n_rows);

// Whether ggml has no code of its own for it.
bool needs_our_kernels(const ggml_tensor * node);

node_kind kind_for(const ggml_tensor * node);

// For a node that will run. Drafting depends on it.
void note_left_to_ggml(const ggml_tensor * node);

} // namespace fv
