// A matrix in one of ggml's types, for a single token: an indexed model's layers, or a ternary model's head.
#pragma once

#include "op.h"
#include "row-products.h"

namespace fv {

struct product_op : op {
    static constexpr int TASK_ROWS = 32;

    const row_products matrix;

    product_op(const ggml_tensor * node, scratch & memory)
        : op(node), matrix(node->src[0]->type, node->src[0]->data, int(node->src[0]->ne[0]), 1, memory) {}

    void run(team & threads, const fv_kernels & kernels) const {
        const int n_rows = int(out->ne[0]);
        matrix.set_vector(0, row(out->src[1]));
        threads.share(ceil_div(n_rows, TASK_ROWS), [&](int task) {
            const int first = task * TASK_ROWS;
            matrix.consecutive(kernels, 0, first, std::min(TASK_ROWS, n_rows - first), row(out) + first);
        });
    }
};

} // namespace fv
