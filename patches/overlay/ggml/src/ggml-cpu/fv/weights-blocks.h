// Matrices in any mix of FV_FORMATS, for the matmul operation.
#pragma once

#include "matmul-work.h"
#include "matrix.h"

namespace fv {

class block_weights {
  public:
    static constexpr int SMALL_BATCH = 16;

    block_weights(const matmul_work & work, scratch & memory)
        : work(work), rows(memory, work.n_inputs, longest_ragged_row(work)) {
        for (int m = 0; m < work.n_matrices; ++m) {
            matrices[m] = matrix(work.matrices[m].weights);

            int twin = 0;
            while (matrices[twin].kernels->encode != matrices[m].kernels->encode) {
                ++twin;
            }
            encodes[m] = twin == m;
            inputs[m]  = encodes[m] ? work.input_memory<uint8_t>(memory, matrices[m].input_bytes) : inputs[twin];
        }
    }

    int most_outputs() const { return TASK_STRIPS * FV_STRIP_ROWS * std::min(work.n_inputs, FV_MATMUL_INPUTS); }

    void encode(const fv_kernels &, int t, const float * input) const {
        for (int m = 0; m < work.n_matrices; ++m) {
            if (encodes[m]) {
                matrices[m].encode(input, input_of(m, t));
            }
        }
    }

    task_size prepare(team & threads, const fv_kernels &) const {
        return work.enough_tasks({TASK_STRIPS, FV_MATMUL_INPUTS}, threads.size);
    }

    void multiply(const fv_kernels &, const panel_list & panels, int first, int count) const {
        for (const panel & at : panels) {
            rows.consecutive(matrices[at.matrix], at.strip * FV_STRIP_ROWS, work.n_rows(at), input_of(at.matrix, first),
                             count, at.y, at.y_stride);
        }
    }

  private:
    const matmul_work & work;
    const multiplier    rows;

    matrix    matrices[MOST_MATRICES];
    uint8_t * inputs[MOST_MATRICES];
    bool      encodes[MOST_MATRICES]; // false if an earlier matrix wants the same encoding

    uint8_t * input_of(int m, int t) const { return inputs[m] + t * matrices[m].input_bytes; }

    static size_t longest_ragged_row(const matmul_work & work) {
        size_t longest = 0;
        for (int m = 0; m < work.n_matrices; ++m) {
            if (work.n_rows(m) % FV_STRIP_ROWS != 0) {
                longest = std::max(longest, ggml_row_size(work.matrices[m].weights->type, work.n_cols()));
            }
        }
        return longest;
    }
};

} // namespace fv
