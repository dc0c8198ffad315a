// Makes a matmul step's inputs through its stages, and encodes them once for each way that its matrices want them.
#pragma once

#include "panels.h"
#include "routing.h"
#include "rows.h"

namespace fv {

class matmul_inputs {
  public:
    matrix matrices[MOST_MATRICES];

    matmul_inputs(const matmul_step & step, const routing & routes, scratch & memory)
        : step(step), routes(routes), n_cols(int(step.x->ne[0])),
          are_private(routes.n_inputs <= 2 ||
                      (step.experts && routes.n_inputs * int64_t(n_cols) <= MOST_PRIVATE_VALUES)),
          staged(memory.own<float>(n_cols)), normed(memory.own<float>(n_cols)) {
        for (int m = 0; m < int(step.products.size()); ++m) {
            const matmul_step::product & product = step.products[m];
            const ggml_fv_ternary        ternary = ggml_fv_ternary_of(product.weights);

            matrices[m] = {product.kernels, n_cols, product.weights->data, product.weights->nb[1], ternary.scale};
            norms[m]    = ternary.norms_input;
            twins[m]    = 0;
            while (matrices[twins[m]].kernels->encode != product.kernels->encode || norms[twins[m]] != norms[m]) {
                ++twins[m];
            }
            const size_t n_bytes = matrices[m].input_bytes;
            encoded[m] =
                twins[m] < m ? encoded[twins[m]] : memory.shared_if<uint8_t>(!are_private, routes.n_inputs * n_bytes);
            gathered[m] = twins[m] < m ? gathered[twins[m]] : memory.own<uint8_t>(most_gathered() * n_bytes);
        }
    }

    bool are_shared_by_all() const {
        return std::count(twins, twins + step.products.size(), 0) == int(step.products.size());
    }

    // Each thread encodes a few inputs for itself, which saves a barrier.
    void encode(team & threads, const fv_kernels & kernels) const {
        if (are_private) {
            for (int input = 0; input < routes.n_inputs; ++input) {
                encode_one(kernels, input, threads.thread == 0);
            }
        } else {
            share_rows(threads, routes.n_inputs, [&](int input) { encode_one(kernels, input, true); });
            threads.barrier();
        }
    }

    // A batch's inputs, one after another.
    const uint8_t * of(int m, const batch & some) {
        const size_t n_bytes = matrices[m].input_bytes;
        if (!step.experts || some.count == 1) {
            return encoded[m] + (step.experts ? routes.input_at(some.first) : some.first) * n_bytes;
        }
        if (std::exchange(last_gathered[twins[m]], some.first) != some.first) {
            for (int i = 0; i < some.count; ++i) {
                std::memcpy(gathered[m] + i * n_bytes, encoded[m] + routes.input_at(some.first + i) * n_bytes, n_bytes);
            }
        }
        return gathered[m];
    }

  private:
    static constexpr int   MOST_PRIVATE_VALUES = 8192;
    static constexpr float TERNARY_NORM_EPS    = 1e-6f; // as arm C is trained

    const matmul_step & step;
    const routing &     routes;
    const int           n_cols;
    const bool          are_private;

    float * staged;
    float * normed;

    bool      norms[MOST_MATRICES];
    int       twins[MOST_MATRICES]; // the first matrix that wants the same encoding
    uint8_t * encoded[MOST_MATRICES];
    uint8_t * gathered[MOST_MATRICES];
    int       last_gathered[MOST_MATRICES] = {-1, -1, -1, -1};

    int most_gathered() const { return step.experts ? std::min(routes.n_choices, FV_MATMUL_INPUTS) : 0; }

    // Only one thread may write a stage's row.
    const float * make_row(const fv_kernels & kernels, int index, bool may_write) const {
        const float * x = nth_row(step.stages.empty() ? step.x : step.stages[0].x, index);
        for (const matmul_step::stage & stage : step.stages) {
            float * y = stage.is_kept && may_write ? nth_row(stage.out, index) : staged;
            norm_row(kernels, stage, index, x, y);
            x = y;
        }
        return x;
    }

    void encode_one(const fv_kernels & kernels, int input, bool may_write) const {
        const float * x = make_row(kernels, routes.source_row(input), may_write);
        for (int m = 0; m < int(step.products.size()); ++m) {
            if (twins[m] < m) {
                continue;
            }
            if (norms[m]) {
                kernels.rms_norm(x, nullptr, nullptr, TERNARY_NORM_EPS, n_cols, normed);
            }
            matrices[m].encode(norms[m] ? normed : x, encoded[m] + input * matrices[m].input_bytes);
        }
    }
};

} // namespace fv
