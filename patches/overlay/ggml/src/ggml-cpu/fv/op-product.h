// A matrix in one of ggml's types, with ggml's bits: an indexed model's layers, or a ternary model's head.
#pragma once

#include "op.h"
#include "row-products.h"

namespace fv {

struct product_op : op {
    static constexpr int TASK_ROWS   = 32;
    static constexpr int TASK_INPUTS = 48; // a multiple of every tile

    const ggml_tensor *weights, *x;
    const row_products matrix;

    product_op(const ggml_tensor * node, scratch & memory)
        : op(node), weights(node->src[0]), x(node->src[1]),
          matrix(weights->type, weights->data, int(weights->ne[0]), n_tokens, memory, !inputs_are_private()) {}

    void run(team & threads, const fv_kernels & kernels) const {
        encode_inputs(threads, [&](int t, bool) { matrix.set_vector(t, row(x, t)); });
        const int n_rows = int(out->ne[0]), n_parts = ceil_div(n_rows, TASK_ROWS);
        threads.share(n_parts * ceil_div(n_tokens, TASK_INPUTS), [&](int task) {
            const int first = task % n_parts * TASK_ROWS, from = task / n_parts * TASK_INPUTS;
            matrix.batch(kernels, from, std::min(TASK_INPUTS, n_tokens - from), first,
                         std::min(TASK_ROWS, n_rows - first), row(out, from) + first, float_stride(out));
        });
    }
};

} // namespace fv
