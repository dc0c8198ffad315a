// What the linear operation and a weight format tell each other. op-linear.h lists what a format must have.
#pragma once

#include "op.h"

namespace fv {

// A strip is the rows that a format stores together, and a panel is consecutive strips of one matrix.
struct panel {
    int matrix;
    int strip;
    int n_strips;
    int row; // of the task's output
};

// The rows of one task: gate's and up's, or a stretch that may run on from one matrix into the next.
struct panel_list {
    panel panels[3];
    int   n_panels;

    const panel * begin() const { return panels; }
    const panel * end() const { return panels + n_panels; }
};

// How much of a product one task takes.
struct task_size {
    int strips; // of the output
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

    int products_per_row() const { return params.op == GGML_FV_GATED ? 2 : 1; }
    int output_strips() const { return n_rows / strip_rows; }

    int    n_cols() const { return int(matrices[0]->ne[0]); }
    int    n_strips(int m) const { return int(matrices[m]->ne[1]) / strip_rows; }
    size_t strip_bytes(int m) const { return matrices[m]->nb[1] * strip_rows; }

    const uint8_t * weights(const panel & at) const { return row<uint8_t>(matrices[at.matrix], at.strip * strip_rows); }

    template <class T> T * input_memory(scratch & memory, size_t for_each) const {
        return memory.shared_if<T>(!inputs_are_private, n_inputs * for_each);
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

    // Strips are counted through all the matrices in turn.
    panel_list stretch(int first, int count) const {
        panel_list found = {};
        for (int m = 0, start = 0; m < n_matrices; start += n_strips(m++)) {
            const int from = std::max(first, start), to = std::min(first + count, start + n_strips(m));
            if (from < to) {
                found.panels[found.n_panels++] = {m, from - start, to - from, (from - first) * strip_rows};
            }
        }
        return found;
    }

    // What gives up to `count` strips of the output.
    panel_list sources(int first, int count) const {
        count = std::min(count, output_strips() - first);
        return products_per_row() == 1 ? stretch(first, count)
                                       : panel_list{{{0, first, count, 0}, {1, first, count, count * strip_rows}}, 2};
    }
};

} // namespace fv
