// Operations that make each row on its own: norms, gated activations, the Hadamard transform and the mixing of experts.
#pragma once

#include "op.h"

#include <functional>

namespace fv {

// The row of an operand that goes with row `index` of `out`.
inline const float * repeated_row(const ggml_tensor * operand, const ggml_tensor * out, int index) {
    if (!operand || index == 0) {
        return operand ? row(operand) : nullptr;
    }
    const int n1 = int(out->ne[1]), n2 = int(out->ne[2]);
    return row(operand, index % n1 % int(operand->ne[1]), index / n1 % n2 % int(operand->ne[2]),
               index / n1 / n2 % int(operand->ne[3]));
}

inline void norm_row(const fv_kernels & kernels, const norm_step & step, int index, const float * x, float * y) {
    const float * added = repeated_row(step.added, step.out, index);
    if (step.eps) {
        kernels.rms_norm(x, repeated_row(step.weight, step.out, index), added, *step.eps, int(step.out->ne[0]), y);
    } else {
        std::transform(x, x + step.out->ne[0], added, y, std::plus<float>());
    }
}

template <> class operation<norm_step> {
  public:
    operation(const norm_step & step, scratch &) : step(step) {}

    const char * name() const { return "norm"; }

    void run(team & threads, const fv_kernels & kernels) const {
        share_rows(threads, ggml_nrows(step.out),
                   [&](int i) { norm_row(kernels, step, i, nth_row(step.x, i), nth_row(step.out, i)); });
    }

  private:
    const norm_step & step;
};

template <> class operation<glu_step> {
  public:
    operation(const glu_step & step, scratch &) : out(step.node), activation(step.activation) {}

    const char * name() const { return "glu"; }

    void run(team & threads, const fv_kernels & kernels) const {
        const int  n          = int(out->ne[0]);
        const bool is_swapped = op_param<int32_t>(out, 1);
        share_rows(threads, ggml_nrows(out), [&](int i) {
            // One source holds both halves in each row.
            const float * first = nth_row(out->src[0], i);
            const float * gate  = !out->src[1] && is_swapped ? first + n : first;
            const float * up    = out->src[1] ? nth_row(out->src[1], i) : is_swapped ? first : first + n;
            kernels.gate_mul[activation](gate, up, n, nth_row(out, i));
        });
    }

  private:
    const ggml_tensor * out;
    const fv_activation activation;
};

template <> class operation<hadamard_step> {
  public:
    operation(const hadamard_step & step, scratch &) : out(step.node) {}

    const char * name() const { return "hadamard"; }

    void run(team & threads, const fv_kernels & kernels) const {
        share_rows(threads, ggml_nrows(out),
                   [&](int i) { kernels.hadamard(nth_row(out->src[1], i), int(out->ne[0]), nth_row(out, i)); });
    }

  private:
    const ggml_tensor * out;
};

template <> class operation<mixing_step> {
  public:
    operation(const mixing_step & step, scratch & memory) : step(step), weighted(memory.own<float>(TASK_COLS)) {}

    const char * name() const { return "mixing"; }

    void run(team & threads, const fv_kernels &) const {
        const int n_parts = ceil_div(step.out->ne[0], TASK_COLS);
        share_rows(threads, n_parts * step.results->ne[2], [&](int task) {
            const int first = task % n_parts * TASK_COLS;
            mix(task / n_parts, first, std::min(TASK_COLS, int(step.out->ne[0]) - first));
        });
    }

  private:
    static constexpr int TASK_COLS = 512;

    const mixing_step & step;
    float *             weighted;

    // Each product is stored, and so rounded, before it is added.
    void mix(int token, int first, int n) const {
        float * y = row(step.out, token) + first;
        for (int expert = 0; expert < step.results->ne[1]; ++expert) {
            const float *x = row(step.results, expert, token) + first, weight = *row(step.weights, expert, token);
            std::transform(x, x + n, expert ? weighted : y, [&](float value) { return value * weight; });
            if (expert) {
                std::transform(y, y + n, weighted, y, std::plus<float>());
            }
        }
    }
};

} // namespace fv
