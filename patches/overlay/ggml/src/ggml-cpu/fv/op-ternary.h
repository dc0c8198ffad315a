// Norm, quantise and multiply by up to three ternary matrices that read the same input.
#pragma once

#include "op-norm.h"

namespace fv {

struct ternary_op : op {
    static constexpr int PANEL_STRIPS = 4;   // unpacked together for a large batch
    static constexpr int PANEL_INPUTS = 180; // inputs that meet a panel in one task; a multiple of every tile

    const ggml_tensor *         x, *gain;
    const ggml_tensor * const * matrices;

    const bool glu;
    const bool direct;      // a small batch: every thread quantises it for itself, which saves a barrier
    const bool makes_input; // x is a norm that was left for this to run, which saves another
    const int  cols;
    const int  n_outputs; // matrices with rows of their own in the output
    int        task_strips;
    int        n_panels = 0;

    float *        normed;
    int8_t *       values;
    fv_row_scale * scales;
    uint8_t *      digits;
    float *        gate_up;

    ternary_op(const ggml_tensor * node, scratch & memory, bool makes_input)
        : op(node), x(node->src[0]), gain(node->src[1]), matrices(node->src + 2), glu(params.op == GGML_FV_TERNARY_GLU),
          direct(n_tokens <= FV_DIRECT_BATCH), makes_input(makes_input), cols(int(matrices[0]->ne[0])),
          n_outputs(glu ? 1 : 1 + !!matrices[1] + !!matrices[2]) {
        const int per_thread = int(out->ne[0]) / FV_STRIP_ROWS / memory.n_threads;
        task_strips          = direct ? std::clamp(per_thread / 16, 1, PANEL_STRIPS) : PANEL_STRIPS;
        for (int m = 0; m < n_outputs; ++m) {
            n_panels += ceil_div(n_strips(m), task_strips);
        }
        const size_t n_values = size_t(n_tokens) * cols;
        const size_t rows     = PANEL_STRIPS * FV_STRIP_ROWS;

        normed  = memory.own<float>(cols);
        values  = direct ? memory.own<int8_t>(n_values) : memory.shared<int8_t>(n_values);
        scales  = direct ? memory.own<fv_row_scale>(n_tokens) : memory.shared<fv_row_scale>(n_tokens);
        digits  = memory.own<uint8_t>(direct ? 0 : rows * cols);
        gate_up = memory.own<float>(glu ? 2 * rows * std::min(n_tokens, PANEL_INPUTS) : 0);
    }

    void announce(team & threads) const {
        if (direct) {
            const panel first = locate(std::min(threads.first_task(n_panels, threads.thread), n_panels - 1));
            const int   left  = n_strips(first.matrix) - first.strip;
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
        threads.share(n_panels * ceil_div(n_tokens, PANEL_INPUTS), [&](int task) {
            const panel     at     = locate(task % n_panels);
            const int       first  = task / n_panels * PANEL_INPUTS;
            const fv_inputs inputs = {values + size_t(first) * cols, scales + first, cols,
                                      std::min(PANEL_INPUTS, n_tokens - first)};
            const int       count  = std::min(task_strips, n_strips(at.matrix) - at.strip);
            if (!glu) {
                multiply(kernels, at.matrix, at.strip, count, inputs, row(out, first) + at.row, float_stride(out));
                return;
            }
            const int rows = count * FV_STRIP_ROWS;
            multiply(kernels, 0, at.strip, count, inputs, gate_up, 2 * rows);
            multiply(kernels, 1, at.strip, count, inputs, gate_up + rows, 2 * rows);
            for (int t = 0; t < inputs.count; ++t) {
                const float * gate = gate_up + 2 * rows * t;
                kernels.gelu_mul(gate, gate + rows, rows, row(out, first + t) + at.row);
            }
        });
    }

  private:
    struct panel {
        int matrix;
        int strip;
        int row; // of the output
    };

    int    n_strips(int m) const { return int(matrices[m]->ne[1]) / FV_STRIP_ROWS; }
    size_t strip_bytes(int m) const { return matrices[m]->nb[1] * FV_STRIP_ROWS; }

    const uint8_t * strip(int m, int index) const { return row<uint8_t>(matrices[m], index * FV_STRIP_ROWS); }

    panel locate(int index) const {
        int m = 0, rows_before = 0;
        for (; index * task_strips >= n_strips(m); ++m) {
            index -= ceil_div(n_strips(m), task_strips);
            rows_before += int(matrices[m]->ne[1]);
        }
        return {m, index * task_strips, rows_before + index * task_strips * FV_STRIP_ROWS};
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
        const fv_packing packing = matrices[m]->type == GGML_TYPE_FV_T2 ? FV_2BIT : FV_1P6BIT;
        if (direct) {
            kernels.ternary_dot[packing](strip(m, first), count, &inputs, params.scales[m], y, y_stride);
        } else {
            kernels.ternary_unpack[packing](strip(m, first), count, cols, digits);
            kernels.digit_matmul(digits, count, &inputs, params.scales[m], y, y_stride);
        }
    }
};

} // namespace fv
