// Norms a branch's output and adds it to the residual stream.
#pragma once

#include "op.h"

namespace fv {

struct norm_op : op {
    norm_op(const ggml_tensor * node, scratch &) : op(node) {}

    void run(team & threads, const fv_kernels & kernels) const {
        share_tokens(threads, [&](int t) { write_row(kernels, out, t, row(out, t)); });
    }

    static void write_row(const fv_kernels & kernels, const ggml_tensor * node, int t, float * to) {
        const ggml_tensor *x = node->src[0], *gain = node->src[1], *residual = node->src[2], *rows = node->src[3];
        kernels.rms_norm(row(x, t), row(gain), residual ? row(residual, rows ? row<int32_t>(rows)[t] : t) : nullptr,
                         ggml_fv_get_params(node).eps, int(node->ne[0]), to);
    }
};

} // namespace fv
