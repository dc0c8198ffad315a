// Norms a branch's output, in a family that does so, and adds it to the residual stream.
#pragma once

#include "op.h"

#include <functional>

namespace fv {

struct norm_op : op {
    norm_op(const ggml_tensor * node, scratch &) : op(node) {}

    void run(team & threads, const fv_kernels & kernels) const {
        share_tokens(threads, [&](int t) { write_row(kernels, out, t, row(out, t)); });
    }

    static void write_row(const fv_kernels & kernels, const ggml_tensor * node, int t, float * to) {
        const ggml_tensor *x = node->src[0], *gain = node->src[1], *residual = node->src[2], *rows = node->src[3];
        const float *      added = residual ? row(residual, rows ? row<int32_t>(rows)[t] : t) : nullptr;
        if (gain) {
            kernels.rms_norm(row(x, t), row(gain), added, ggml_fv_get_params(node).eps, int(node->ne[0]), to);
        } else {
            std::transform(added, added + node->ne[0], row(x, t), to, std::plus<float>());
        }
    }
};

} // namespace fv
