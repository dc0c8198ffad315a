// The one place that decides which of ggml's nodes get our kernels. It looks at types and shapes, never at a model.
#pragma once

#include "kernels/kernels.h"
#include "step.h"

namespace fv {

const fv_kernels & selected_kernels();

// False under FV_KERNEL=ggml, and where the CPU has only the scalar kernels and FV_KERNEL does not ask for them.
bool replaces_ggml();

// The place in FV_FORMATS of a matrix that we multiply, or -1.
int format_for(ggml_type type, int64_t n_cols, int64_t n_rows);

step_kind kind_for(const ggml_tensor * node);

} // namespace fv
