// Operations that make each row from one row: norms, gated activations and the Hadamard transform.
#pragma once

#include "op.h"

#include <functional>

namespace fv {

// RMS_NORM, with the MUL by its weight and the ADD of a residual if they are fused; or GGML_FV_NORM.
struct norm_op {
    const ggml_tensor *out, *x, *weight = nullptr, *residual = nullptr, *residual_rows = nullptr;

    float eps;
    bool  norms = true;

    explicit norm_op(const ggml_tensor * own)
        : out(own), x(own->src[0]), weight(own->src[1]), residual(own->src[2]), residual_rows(own->src[3]),
          eps(ggml_fv_get_params(own).eps), norms(weight) {}

    explicit norm_op(const step & step) : out(step.node), x(out->src[0]), eps(op_param<float>(out, 0)) {
        const auto follow = [&](const ggml_tensor * next) {
            return next->src[next->src[0] == std::exchange(out, next)];
        };
        if (step.kind == step_kind::NORM_ADD) {
            *this = norm_op(step.node);
        } else if (step.fused[0]) {
            weight   = follow(step.fused[0]);
            residual = step.fused[1] ? follow(step.fused[1]) : nullptr;
        }
    }

    void run(team & threads, const fv_kernels & kernels) const {
        share_rows(threads, ggml_nrows(out), [&](int i) { write_row(kernels, i, nth_row(out, i)); });
    }

    void write_row(const fv_kernels & kernels, int i, float * to) const {
        const float * added =
            residual ? nth_row(residual, residual_rows ? row<int32_t>(residual_rows)[i] : i) : nullptr;
        if (norms) {
            kernels.rms_norm(nth_row(x, i), weight ? row(weight) : nullptr, added, eps, int(out->ne[0]), to);
        } else {
            std::transform(added, added + out->ne[0], nth_row(x, i), to, std::plus<float>());
        }
    }
};

struct glu_op {
    const ggml_tensor * out;

    void run(team & threads, const fv_kernels & kernels) const {
        const int  n          = int(out->ne[0]);
        const bool is_swapped = op_param<int32_t>(out, 1);
        share_rows(threads, ggml_nrows(out), [&](int i) {
            // One source holds both halves in each row.
            const float * first = nth_row(out->src[0], i);
            const float * gate  = !out->src[1] && is_swapped ? first + n : first;
            const float * up    = out->src[1] ? nth_row(out->src[1], i) : is_swapped ? first : first + n;
            kernels.gate_mul[activation_of(out)](gate, up, n, nth_row(out, i));
        });
    }
};

struct hadamard_op {
    const ggml_tensor * out;

    void run(team & threads, const fv_kernels & kernels) const {
        share_rows(threads, ggml_nrows(out),
                   [&](int i) { kernels.hadamard(nth_row(out->src[1], i), int(out->ne[0]), nth_row(out, i)); });
    }
};

} // namespace fv
