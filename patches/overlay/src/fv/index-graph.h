// Edits any architecture's finished graph for a code index.
#pragma once

#include "ggml-fv-index.h"

#include <string>

// Turns the product with the head into the indexed operation, and notes in `job` what follows it.
// False, with the graph unchanged, if anything lies between it and the logits that `job` could not redo.
bool fv_index_the_head(ggml_tensor * logits, const std::string & head_name, int n_rows, ggml_fv_index_job & job);
