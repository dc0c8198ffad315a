// The one matmul, for every format and for experts. It encodes its inputs once and shares out batches of them times
// panels of rows, and knows nothing of how weights are stored.
#pragma once

#include "lookup-strategy.h"

namespace fv {

template <> class operation<matmul_step> {
  public:
    operation(const matmul_step & step, scratch & memory)
        : step(step), all(step), routes(step, memory), inputs(step, routes, memory),
          lookups(all, inputs, routes.n_inputs, memory), rows(memory, routes.n_choices, needs()),
          results(memory.own<float>(step.gate || !routes.has_rows_in_order() ? most_results() : 0)) {}

    const char * name() const {
        return looks_up ? "lookup" : step.experts ? "experts" : step.gate ? "gated" : "matmul";
    }

    // Names the weights that this thread will start on, so that it can fetch them while it waits.
    static void announce(const matmul_step & step, team & threads) {
        if (ggml_nrows(step.x) > FEW_INPUTS) {
            return;
        }
        const panels all(step);
        const int    strips = all.strips_for_few_inputs(threads.size), n_tasks = ceil_div(all.output_strips, strips);
        const int    task  = std::min(threads.first_task(n_tasks, threads.thread), n_tasks - 1);
        const panel  first = all.sources(task * strips, ceil_div(n_tasks, threads.size) * strips).panels[0];

        const ggml_tensor * weights = step.products[first.matrix].weights;
        threads.expect(row<uint8_t>(weights, first.first_row), first.n_rows * weights->nb[1]);
    }

    void run(team & threads, const fv_kernels & kernels) {
        inputs.encode(threads, kernels);
        looks_up = lookups.task_strips && lookups.prepare(threads);

        const task_size size = choose_tasks(threads.size);
        const int n_batches = routes.make_batches(size.inputs), n_parts = ceil_div(all.output_strips, size.strips);
        threads.share_lightly(routes.first_place(), [&](int place) { write_zeros(place); });
        threads.share(n_batches * n_parts, [&](int task) {
            multiply(kernels, routes.batch_at(task / n_parts), all.sources(task % n_parts * size.strips, size.strips));
        });
    }

  private:
    static constexpr int FEW_INPUTS = 16; // for which reading the weights is the limit

    const matmul_step &   step;
    const panels          all;
    routing               routes;
    matmul_inputs         inputs;
    const lookup_strategy lookups;
    const multiplier      rows;

    float * results; // of a task, if they cannot go straight to the output
    bool    looks_up = false;

    multiplier::needs needs() const {
        multiplier::needs found;
        for (int m = 0; m < all.n_matrices; ++m) {
            found.add(inputs.matrices[m], routes.n_choices, all.n_rows(m) % FV_STRIP_ROWS != 0);
        }
        return found;
    }

    size_t most_results() const {
        const int strips = std::max(TASK_STRIPS * std::min(routes.n_choices, FV_MATMUL_INPUTS),
                                    lookups.task_strips * FV_LOOKUP_INPUTS);
        return size_t(strips) * FV_STRIP_ROWS * all.matrices_per_output;
    }

    task_size choose_tasks(int n_threads) const {
        if (looks_up) {
            return {lookups.task_strips, FV_LOOKUP_INPUTS};
        }
        if (step.experts) {
            return {
                int(std::clamp<int64_t>(int64_t(routes.n_choices) * all.output_strips / n_threads / 8, 1, TASK_STRIPS)),
                FV_MATMUL_INPUTS};
        }
        return routes.n_inputs <= FEW_INPUTS ? task_size{all.strips_for_few_inputs(n_threads), FEW_INPUTS}
                                             : all.size_for_many_inputs(routes.n_inputs, n_threads);
    }

    float * output(const panel & at, int place) const {
        return nth_row(step.products[at.matrix].out, routes.output_row(place)) + at.first_row;
    }

    void write_zeros(int place) const {
        for (int m = 0; m < all.n_matrices; ++m) {
            std::fill_n(output({m, 0, 0}, place), all.n_rows(m), 0.0f);
        }
    }

    void multiply(const fv_kernels & kernels, const batch & some, const panel_list & sources) {
        const bool is_direct = !step.gate && (routes.has_rows_in_order() || some.count == 1);

        operands with[MOST_MATRICES];
        float *  spare = results;
        for (int i = 0; i < sources.n_panels; ++i) {
            const panel & at = sources.panels[i];
            with[i]          = {inputs.of(at.matrix, some), some.count, output(at, some.first),
                                float_stride(step.products[at.matrix].out)};
            if (!is_direct) {
                with[i].y        = std::exchange(spare, spare + at.n_rows * some.count);
                with[i].y_stride = at.n_rows;
            }
            if (!looks_up) {
                matrix weights = inputs.matrices[at.matrix];
                weights.rows += some.expert * step.products[at.matrix].weights->nb[2];
                rows.consecutive(weights, at.first_row, at.n_rows, with[i]);
            }
        }
        if (looks_up) {
            lookups.multiply(sources, with);
        }
        if (!is_direct) {
            write_results(kernels, some, sources, with);
        }
    }

    void write_results(const fv_kernels & kernels, const batch & some, const panel_list & sources,
                       const operands * from) const {
        for (int i = 0; i < sources.n_panels; i += all.matrices_per_output) {
            const panel & at = sources.panels[i];
            for (int t = 0; t < some.count; ++t) {
                if (const float * x = from[i].y + t * at.n_rows; step.gate) {
                    kernels.gate_mul[*step.gate](x, from[i + 1].y + t * at.n_rows, at.n_rows,
                                                 output(at, some.first + t));
                } else {
                    std::copy_n(x, at.n_rows, output(at, some.first + t));
                }
            }
        }
    }
};

} // namespace fv
