// Encodes an input once, and multiplies it by several matrices. This file shares out the work, and knows nothing of
// how weights are stored. That is up to Weights, which has:
//
//   SMALL_BATCH                           the most inputs for which reading the weights is the limit
//   Weights(work, memory)                 lays out its scratch memory, touching no data
//   most_outputs()                        rows times inputs, in the largest task that it may ask for
//   encode(kernels, input, values)        takes in one input
//   prepare(threads, kernels)             readies a large batch, and returns its task_size
//   multiply(kernels, panel_list, first input, inputs)
#pragma once

#include "matmul-work.h"
#include "op-rows.h"

namespace fv {

template <class Weights> class matmul_op {
  public:
    matmul_op(const matmul_work & work, scratch & memory)
        : work(work), is_small_batch(work.n_inputs <= Weights::SMALL_BATCH),
          small_strips(std::clamp(work.output_strips / memory.n_threads / SMALL_TASKS, 1, TASK_STRIPS)),
          normed(memory.own<float>(work.norm_weight || work.makes_input ? work.n_cols() : 0)), weights(work, memory),
          gate_up(memory.own<float>(work.is_gated ? 2 * weights.most_outputs() : 0)) {}

    const char * name() const { return work.is_gated ? "gated" : "matmul"; }

    // Names the weights that this thread will start on, so that it can fetch them while it waits.
    void announce(team & threads) const {
        if (is_small_batch) {
            const int   n_tasks = ceil_div(work.output_strips, small_strips);
            const int   task    = std::min(threads.first_task(n_tasks, threads.thread), n_tasks - 1);
            const panel first =
                work.sources(task * small_strips, ceil_div(n_tasks, threads.size) * small_strips).panels[0];
            threads.expect(work.weights(first), work.n_rows(first) * work.matrices[first.matrix].weights->nb[1]);
        }
    }

    void run(team & threads, const fv_kernels & kernels) const {
        if (work.inputs_are_private) {
            for (int t = 0; t < work.n_inputs; ++t) {
                encode(kernels, t, threads.thread == 0);
            }
        } else {
            share_rows(threads, work.n_inputs, [&](int t) { encode(kernels, t, true); });
            threads.barrier();
        }
        const task_size size =
            is_small_batch ? task_size{small_strips, work.n_inputs} : weights.prepare(threads, kernels);

        const int n_parts = ceil_div(work.output_strips, size.strips);
        threads.share(n_parts * ceil_div(work.n_inputs, size.inputs), [&](int task) {
            const int first = task / n_parts * size.inputs;
            multiply(kernels, work.sources(task % n_parts * size.strips, size.strips), first,
                     std::min(size.inputs, work.n_inputs - first));
        });
    }

  private:
    static constexpr int SMALL_TASKS = 16; // wanted for each thread in a small batch, so that others can help

    const matmul_work & work;
    const bool          is_small_batch;
    const int           small_strips;

    float *       normed;
    const Weights weights;
    float *       gate_up;

    // Only one thread owns each row of x.
    void encode(const fv_kernels & kernels, int t, bool owns_row) const {
        float * input = work.makes_input && !owns_row ? normed : nth_row(work.x, t);
        if (work.makes_input) {
            norm_op(work.x).write_row(kernels, t, input);
        }
        if (work.norm_weight) {
            kernels.rms_norm(input, row(work.norm_weight), nullptr, work.params.eps, int(work.x->ne[0]), normed);
        }
        weights.encode(kernels, t, work.norm_weight ? normed : input);
    }

    void multiply(const fv_kernels & kernels, panel_list && sources, int first, int count) const {
        const int n_rows = work.n_rows(sources.panels[0]);
        for (panel & at : sources) {
            at.y        = work.is_gated ? gate_up + at.matrix * n_rows : work.output(at, first);
            at.y_stride = work.is_gated ? 2 * n_rows : float_stride(work.matrices[at.matrix].out);
        }
        weights.multiply(kernels, sources, first, count);
        for (int t = 0; work.is_gated && t < count; ++t) {
            const float * gate = gate_up + 2 * n_rows * t;
            kernels.gate_mul[work.activation](gate, gate + n_rows, n_rows, work.output(sources.panels[0], first + t));
        }
    }
};

} // namespace fv
