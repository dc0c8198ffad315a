// Which of ggml's matrix products our own operations can do.
#pragma once

#include "ggml.h"

bool fv_takes_float_rows(const ggml_tensor * product);

// Whether the fused products read it as Q8_0 or Q4_0.
bool fv_is_block_matrix(const ggml_tensor * weights);

// Takes each product with weights that lie plainly in the CPU's memory. If `exactly`, only those whose bits stay
// ggml's: any of a single vector, and some of a batch.
void fv_take_over_products(ggml_cgraph * graph, bool exactly);
