// What the linear operation and a weight format tell each other. op-linear.h lists what a format must have.
#pragma once

#include "op.h"

namespace fv {

// A strip is the rows that a format stores together, and a panel is the strips of one task.
struct panel {
    int matrix;
    int strip;
    int n_strips;
    int row; // of the output
};

// How much of a product one task takes.
struct task_size {
    int strips;
    int inputs;
};

// One to three matrices of one format, which read the same inputs.
struct linear_work {
    const ggml_tensor * const * matrices;
    int                         n_matrices;
    int                         n_inputs;
    int                         n_rows; // of the output
    int                         strip_rows;
    bool                        inputs_are_private; // each thread encodes them all for itself
    ggml_fv_params              params;

    // Matrices with rows of their own in the output.
    int n_outputs() const { return params.op == GGML_FV_GATED ? 1 : n_matrices; }

    int    n_cols() const { return int(matrices[0]->ne[0]); }
    int    n_strips(int m) const { return int(matrices[m]->ne[1]) / strip_rows; }
    size_t strip_bytes(int m) const { return matrices[m]->nb[1] * strip_rows; }

    const uint8_t * weights(const panel & at) const { return row<uint8_t>(matrices[at.matrix], at.strip * strip_rows); }

    template <class T> T * input_memory(scratch & memory, size_t for_each) const {
        return inputs_are_private ? memory.own<T>(n_inputs * for_each) : memory.shared<T>(n_inputs * for_each);
    }

    // The largest tasks, up to `most`, that leave no thread much more than its share.
    task_size enough_tasks(task_size most, int n_threads) const {
        const auto too_few = [&] {
            return ceil_div(n_rows, most.strips * strip_rows) * ceil_div(n_inputs, most.inputs) < 4 * n_threads;
        };
        while (n_threads > 1 && too_few() && most.inputs > 30 && n_inputs > 30) {
            most.inputs -= 30; // a multiple of every tile
        }
        while (n_threads > 1 && too_few() && most.strips > 1) {
            most.strips /= 2;
        }
        return most;
    }

    int count_panels(int of_matrices, int strips) const {
        int count = 0;
        for (int m = 0; m < of_matrices; ++m) {
            count += ceil_div(n_strips(m), strips);
        }
        return count;
    }

    panel locate(int index, int strips) const {
        int m = 0, rows_before = 0;
        for (; index * strips >= n_strips(m); ++m) {
            index -= ceil_div(n_strips(m), strips);
            rows_before += int(matrices[m]->ne[1]);
        }
        const int first = index * strips;
        return {m, first, std::min(strips, n_strips(m) - first), rows_before + first * strip_rows};
    }
};

} // namespace fv
