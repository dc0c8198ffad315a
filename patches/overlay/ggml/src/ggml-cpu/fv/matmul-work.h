// What a matmul step has to do, whichever nodes it came from, and how that is cut into tasks.
#pragma once

#include "graph-uses.h"
#include "op.h"

namespace fv {

// A strip is FV_STRIP_ROWS rows, and a panel is consecutive strips of one matrix.
struct panel {
    int matrix;
    int strip;
    int n_strips;

    float * y; // of its first row and the task's first input
    size_t  y_stride;
};

// The rows of one task: gate's and up's, or a range that may run on from one matrix into the next.
struct panel_list {
    panel panels[MOST_MATRICES];
    int   n_panels = 0;

    // The rest is left unwritten: clearing and copying whole lists took 3% of a small model's token.
    void add(int matrix, int strip, int n_strips) { panels[n_panels++] = {matrix, strip, n_strips, nullptr, 0}; }

    panel *       begin() { return panels; }
    panel *       end() { return panels + n_panels; }
    const panel * begin() const { return panels; }
    const panel * end() const { return panels + n_panels; }
};

constexpr int TASK_STRIPS = 4; // the widest tile

struct task_size {
    int strips; // of the output
    int inputs;
};

struct matmul_work {
    struct member {
        const ggml_tensor * weights;
        const ggml_tensor * out;
        int                 first_output; // in a row of `out`
    };

    const ggml_tensor * x;
    member              matrices[MOST_MATRICES];
    int                 n_matrices = 0;
    int                 n_inputs;
    int                 output_strips = 0;

    bool          is_gated   = false; // then gate and up have one `out`
    fv_activation activation = FV_SILU;

    // Only our own nodes have these.
    ggml_fv_params      params      = {};
    const ggml_tensor * norm_weight = nullptr;
    bool                makes_input = false; // x is a norm that was left for this to run, which saves a barrier

    // Each thread encodes so few inputs for itself, which saves another.
    bool inputs_are_private;

    explicit matmul_work(const step & step) {
        if (step.kind == step_kind::NORM_MATMUL) {
            read_own_node(step);
        } else {
            read_ggml_nodes(step);
        }
        for (int m = 0; m < (is_gated ? 1 : n_matrices); ++m) {
            output_strips += n_strips(m);
        }
        n_inputs = int(ggml_nrows(x));
        // The result of a fused activation may have been given the input's memory.
        inputs_are_private = n_inputs <= 2 && !(step.kind == step_kind::GATED && overlap(matrices[0].out, x));
    }

    int n_cols() const { return int(matrices[0].weights->ne[0]); }
    int n_rows(int m) const { return int(matrices[m].weights->ne[1]); }
    int n_strips(int m) const { return ceil_div(n_rows(m), FV_STRIP_ROWS); }
    int n_rows(const panel & at) const {
        return std::min(at.n_strips * FV_STRIP_ROWS, n_rows(at.matrix) - at.strip * FV_STRIP_ROWS);
    }

    int matrices_per_output() const { return is_gated ? 2 : 1; }

    const uint8_t * weights(const panel & at) const {
        return row<uint8_t>(matrices[at.matrix].weights, at.strip * FV_STRIP_ROWS);
    }

    float * output(const panel & at, int input) const {
        return row(matrices[at.matrix].out, input) + matrices[at.matrix].first_output + at.strip * FV_STRIP_ROWS;
    }

    template <class T> T * input_memory(scratch & memory, size_t for_each) const {
        return memory.shared_if<T>(!inputs_are_private, n_inputs * for_each);
    }

    // The largest tasks, up to `most`, that leave no thread much more than its share.
    task_size enough_tasks(task_size most, int n_threads) const {
        const auto too_few = [&] {
            return ceil_div(output_strips, most.strips) * ceil_div(n_inputs, most.inputs) < 4 * n_threads;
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
    panel_list strips(int first, int count) const {
        panel_list found;
        for (int m = 0, start = 0; m < n_matrices; start += n_strips(m++)) {
            const int from = std::max(first, start), to = std::min(first + count, start + n_strips(m));
            if (from < to) {
                found.add(m, from - start, to - from);
            }
        }
        return found;
    }

    panel_list gate_and_up(int first, int count) const {
        panel_list found;
        found.add(0, first, count);
        found.add(1, first, count);
        return found;
    }

    // What gives up to `count` strips of the output.
    panel_list sources(int first, int count) const {
        count = std::min(count, output_strips - first);
        return is_gated ? gate_and_up(first, count) : strips(first, count);
    }

  private:
    void read_own_node(const step & step) {
        const ggml_tensor * node = step.node;

        x           = node->src[0];
        norm_weight = node->src[1];
        params      = ggml_fv_get_params(node);
        is_gated    = params.op == GGML_FV_GATED;
        activation  = fv_activation(params.activation);
        makes_input = step.fused[0];
        for (int i = 2, first = 0; i < GGML_FV_NORM_SOURCES && node->src[i]; first += int(node->src[i++]->ne[1])) {
            matrices[n_matrices++] = {node->src[i], node, is_gated ? 0 : first};
        }
    }

    // The fused nodes are more matmuls, or one more and the GLU of the two.
    void read_ggml_nodes(const step & step) {
        x        = step.node->src[1];
        is_gated = step.kind == step_kind::GATED;
        if (is_gated) {
            const ggml_tensor * glu = step.fused[1];

            activation             = activation_of(glu);
            matrices[n_matrices++] = {glu->src[0]->src[0], glu, 0};
            matrices[n_matrices++] = {glu->src[1]->src[0], glu, 0};
            return;
        }
        matrices[n_matrices++] = {step.node->src[0], step.node, 0};
        for (const ggml_tensor * node : step.fused) {
            if (node) {
                matrices[n_matrices++] = {node->src[0], node, 0};
            }
        }
    }
};

} // namespace fv
