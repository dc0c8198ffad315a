// Norm, quantise and multiply by up to three ternary matrices that read the same input.
#pragma once

#include "op-norm.h"

namespace fv {

struct ternary_op : op {
    static constexpr int PANEL_STRIPS  = 4;   // unpacked together for a large batch
    static constexpr int PANEL_INPUTS  = 180; // inputs that meet a panel in one task; a multiple of every tile
    static constexpr int LOOKUP_STRIPS = 64; // share one set of tables, while their sums stay in the second-level cache
    static constexpr int LOOKUP_MIN_ROWS = 512; // of the output: fewer do not repay the tables

    const ggml_tensor *         x, *gain;
    const ggml_tensor * const * matrices;

    const bool glu;
    const bool direct;      // a small batch: every thread quantises it for itself, which saves a barrier
    const bool makes_input; // x is a norm that was left for this to run, which saves another
    const int  cols;
    const int  n_outputs; // matrices with rows of their own in the output
    int        task_strips;

    float *        normed;
    int8_t *       values;
    fv_row_scale * scales;
    uint8_t *      digits;
    float *        gate_up;
    uint16_t *     indices[3];
    uint8_t *      lookup_sums;

    ternary_op(const ggml_tensor * node, scratch & memory, bool makes_input)
        : op(node), x(node->src[0]), gain(node->src[1]), matrices(node->src + 2), glu(params.op == GGML_FV_TERNARY_GLU),
          direct(n_tokens <= FV_DIRECT_BATCH), makes_input(makes_input), cols(int(matrices[0]->ne[0])),
          n_outputs(glu ? 1 : 1 + !!matrices[1] + !!matrices[2]) {
        const int per_thread = int(out->ne[0]) / FV_STRIP_ROWS / memory.n_threads;
        task_strips          = direct ? std::clamp(per_thread / 16, 1, PANEL_STRIPS) : PANEL_STRIPS;

        const size_t n_values = size_t(n_tokens) * cols;
        const size_t rows     = PANEL_STRIPS * FV_STRIP_ROWS;

        normed = memory.own<float>(cols);
        values = direct ? memory.own<int8_t>(n_values) : memory.shared<int8_t>(n_values);
        scales = direct ? memory.own<fv_row_scale>(n_tokens) : memory.shared<fv_row_scale>(n_tokens);
        digits = memory.own<uint8_t>(direct ? 0 : rows * cols);

        // Reserved as for one thread, since fewer may start than were planned for.
        const size_t lookup_rows = lookup_pays(1) ? LOOKUP_STRIPS * FV_STRIP_ROWS : 0;
        const size_t n_gates     = std::max(rows * std::min(n_tokens, PANEL_INPUTS), lookup_rows * FV_LOOKUP_INPUTS);

        gate_up     = memory.own<float>(glu ? 2 * n_gates : 0);
        lookup_sums = memory.own<uint8_t>(lookup_rows * FV_LOOKUP_ROW_BYTES);
        for (int m = 0; m < n_matrices(); ++m) {
            indices[m] = memory.shared<uint16_t>(lookup_rows ? cols / FV_LOOKUP_COLS * index_stride(m) : 0);
        }
    }

    void announce(team & threads) const {
        if (direct) {
            const int   n_panels = count_panels(n_outputs, task_strips);
            const panel first =
                locate(std::min(threads.first_task(n_panels, threads.thread), n_panels - 1), task_strips);
            const int left = n_strips(first.matrix) - first.strip;
            threads.expect(strip(first.matrix, first.strip),
                           std::min(left, ceil_div(n_panels, threads.size) * task_strips) * strip_bytes(first.matrix));
        }
    }

    void run(team & threads, const fv_kernels & kernels) const {
        if (direct) {
            for (int t = 0; t < n_tokens; ++t) {
                quantize(kernels, t, threads.thread == 0);
            }
        } else {
            share_tokens(threads, [&](int t) { quantize(kernels, t, true); });
            threads.barrier();
        }
        if (kernels.lookup && lookup_pays(threads.size)) {
            run_lookups(threads, kernels);
            return;
        }
        share_panels(threads, kernels, task_strips, PANEL_INPUTS, [&](auto... task) { multiply(kernels, task...); });
    }

  private:
    struct panel {
        int matrix;
        int strip;
        int count; // of strips
        int row;   // of the output
    };

    int    n_matrices() const { return glu ? 2 : n_outputs; }
    int    n_strips(int m) const { return int(matrices[m]->ne[1]) / FV_STRIP_ROWS; }
    size_t strip_bytes(int m) const { return matrices[m]->nb[1] * FV_STRIP_ROWS; }
    size_t index_stride(int m) const { return size_t(n_strips(m)) * FV_LINE; }

    fv_packing packing(int m) const { return matrices[m]->type == GGML_TYPE_FV_T2 ? FV_2BIT : FV_1P6BIT; }

    const uint8_t * strip(int m, int index) const { return row<uint8_t>(matrices[m], index * FV_STRIP_ROWS); }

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
        return {m, first, std::min(strips, n_strips(m) - first), rows_before + first * FV_STRIP_ROWS};
    }

    // Cuts the output into tasks, and calls product(matrix, first strip, strips, inputs, y, y_stride) for each.
    template <class F>
    void share_panels(team & threads, const fv_kernels & kernels, int strips, int task_inputs, F product) const {
        const int n_panels = count_panels(n_outputs, strips);
        threads.share(n_panels * ceil_div(n_tokens, task_inputs), [&](int task) {
            const panel     at     = locate(task % n_panels, strips);
            const int       first  = task / n_panels * task_inputs;
            const fv_inputs inputs = {values + size_t(first) * cols, scales + first, cols,
                                      std::min(task_inputs, n_tokens - first)};
            if (!glu) {
                product(at.matrix, at.strip, at.count, inputs, row(out, first) + at.row, float_stride(out));
                return;
            }
            const int rows = at.count * FV_STRIP_ROWS;
            product(0, at.strip, at.count, inputs, gate_up, 2 * rows);
            product(1, at.strip, at.count, inputs, gate_up + rows, 2 * rows);
            for (int t = 0; t < inputs.count; ++t) {
                const float * gate = gate_up + 2 * rows * t;
                kernels.gelu_mul(gate, gate + rows, rows, row(out, first + t) + at.row);
            }
        });
    }

    // Lookups come in large tasks, so spare lanes and idle threads must not waste more than a tenth of the time.
    bool lookup_pays(int n_threads) const {
        const int round = n_threads * FV_LOOKUP_INPUTS;
        return out->ne[0] >= LOOKUP_MIN_ROWS && n_tokens > FV_LOOKUP_INPUTS &&
               9 * int64_t(ceil_div(n_tokens, round)) * round <= 10 * int64_t(n_tokens);
    }

    void run_lookups(team & threads, const fv_kernels & kernels) const {
        threads.share(count_panels(n_matrices(), PANEL_STRIPS), [&](int task) {
            const panel at = locate(task, PANEL_STRIPS);
            kernels.lookup->index[packing(at.matrix)](strip(at.matrix, at.strip), at.count, cols,
                                                      indices[at.matrix] + at.strip * FV_LINE, index_stride(at.matrix));
        });
        threads.barrier();
        share_panels(threads, kernels, LOOKUP_STRIPS, FV_LOOKUP_INPUTS,
                     [&](int m, int first, int count, const fv_inputs & inputs, float * y, size_t y_stride) {
                         kernels.lookup->matmul(indices[m] + first * FV_LINE, index_stride(m), count, &inputs,
                                                params.scales[m], y, y_stride, lookup_sums);
                     });
    }

    void quantize(const fv_kernels & kernels, int t, bool owns_row) const {
        const int n     = int(x->ne[0]);
        float *   input = makes_input && !owns_row ? normed : row(x, t);
        if (makes_input) {
            norm_op::write_row(kernels, x, t, input);
        }
        if (gain) {
            kernels.rms_norm(input, row(gain), nullptr, params.eps, n, normed);
        }
        scales[t] = kernels.quantize(gain ? normed : input, n, cols, values + size_t(t) * cols);
    }

    void multiply(const fv_kernels & kernels, int m, int first, int count, const fv_inputs & inputs, float * y,
                  size_t y_stride) const {
        if (direct) {
            kernels.ternary_dot[packing(m)](strip(m, first), count, &inputs, params.scales[m], y, y_stride);
        } else {
            kernels.ternary_unpack[packing(m)](strip(m, first), count, cols, digits);
            kernels.digit_matmul(digits, count, &inputs, params.scales[m], y, y_stride);
        }
    }
};

} // namespace fv
