// Norms and encodes an input, and multiplies it by up to three matrices. This file shares out the work, and knows
// nothing of how weights are stored. That is a Format, which has:
//
//   STRIP_ROWS, SMALL_BATCH, SMALL_BATCH_STRIPS   its geometry, and its most inputs and strips for a small batch
//   reads(type)                                   whether a tensor type is its own
//   Format(work, memory)                          lays out its scratch memory, touching no data
//   most_outputs()                                rows times inputs, in the largest task that it may ask for
//   encode(kernels, input, values, length)        takes in one input
//   prepare(threads, kernels)                     readies a large batch, and returns its task_size
//   multiply(kernels, panel_list, first input, inputs, y, y_stride)
#pragma once

#include "linear-work.h"
#include "op-norm.h"

namespace fv {

template <class Format> class linear_op : op {
  public:
    linear_op(const ggml_tensor * node, scratch & memory, bool makes_input)
        : op(node), x(node->src[0]), gain(node->src[1]), gated(params.op == GGML_FV_GATED),
          small_batch(n_tokens <= Format::SMALL_BATCH), makes_input(makes_input),
          work{node->src + 2,
               1 + !!node->src[3] + !!node->src[4],
               n_tokens,
               int(node->ne[0]),
               Format::STRIP_ROWS,
               inputs_are_private(),
               params},
          small_strips(std::clamp(work.n_rows / Format::STRIP_ROWS / memory.n_threads / SMALL_TASKS, 1,
                                  Format::SMALL_BATCH_STRIPS)),
          normed(memory.own<float>(work.n_cols())), format(work, memory),
          gate_up(memory.own<float>(gated ? 2 * format.most_outputs() : 0)) {}

    // Names the weights that this thread will start on, so that it can fetch them while it waits.
    void announce(team & threads) const {
        if (small_batch) {
            const int   n_tasks = ceil_div(work.output_strips(), small_strips);
            const int   task    = std::min(threads.first_task(n_tasks, threads.thread), n_tasks - 1);
            const panel first =
                work.sources(task * small_strips, ceil_div(n_tasks, threads.size) * small_strips).panels[0];
            threads.expect(work.weights(first), first.n_strips * work.strip_bytes(first.matrix));
        }
    }

    void run(team & threads, const fv_kernels & kernels) const {
        encode_inputs(threads, [&](int t, bool owns_row) { encode(kernels, t, owns_row); });
        share_rows(threads, kernels,
                   small_batch ? task_size{small_strips, n_tokens} : format.prepare(threads, kernels));
    }

  private:
    static constexpr int SMALL_TASKS = 16; // wanted for each thread in a small batch, so that others can help

    const ggml_tensor *x, *gain;

    const bool        gated;
    const bool        small_batch;
    const bool        makes_input; // x is a norm that was left for this to run, which saves a barrier
    const linear_work work;
    const int         small_strips;

    float *      normed;
    const Format format;
    float *      gate_up;

    void encode(const fv_kernels & kernels, int t, bool owns_row) const {
        const int n     = int(x->ne[0]);
        float *   input = makes_input && !owns_row ? normed : row(x, t);
        if (makes_input) {
            norm_op::write_row(kernels, x, t, input);
        }
        if (gain) {
            kernels.rms_norm(input, row(gain), nullptr, params.eps, n, normed);
        }
        format.encode(kernels, t, gain ? normed : input, n);
    }

    void share_rows(team & threads, const fv_kernels & kernels, task_size size) const {
        const int n_parts = ceil_div(work.output_strips(), size.strips);
        threads.share(n_parts * ceil_div(n_tokens, size.inputs), [&](int task) {
            const int strip = task % n_parts * size.strips, at = strip * Format::STRIP_ROWS;
            const int first = task / n_parts * size.inputs, count = std::min(size.inputs, n_tokens - first);

            const panel_list sources = work.sources(strip, size.strips);
            if (!gated) {
                return format.multiply(kernels, sources, first, count, row(out, first) + at, float_stride(out));
            }
            const int rows = sources.panels[1].row;
            format.multiply(kernels, sources, first, count, gate_up, 2 * rows);
            for (int t = 0; t < count; ++t) {
                const float * gate = gate_up + 2 * rows * t;
                kernels.gate_mul[params.activation](gate, gate + rows, rows, row(out, first + t) + at);
            }
        });
    }
};

} // namespace fv
