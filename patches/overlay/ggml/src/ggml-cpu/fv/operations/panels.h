// The matrices of a matmul step, and how their rows are cut into tasks.
#pragma once

#include "matrix.h"

namespace fv {

// A strip is FV_STRIP_ROWS rows, and a panel is consecutive strips of one matrix.
struct panel {
    int matrix;
    int first_row;
    int n_rows;
};

// The rows of one task: gate's and up's, or a range that may run on from one matrix into the next.
struct panel_list {
    panel panels[MOST_MATRICES]; // left unwritten: clearing and copying whole lists took 3% of a small model's token
    int   n_panels = 0;

    const panel * begin() const { return panels; }
    const panel * end() const { return panels + n_panels; }
};

constexpr int TASK_STRIPS = 4; // the widest tile

struct task_size {
    int strips; // of the output
    int inputs;
};

class panels {
  public:
    const matmul_step & step;
    const int           n_matrices;
    const int           matrices_per_output;

    int output_strips = 0;

    explicit panels(const matmul_step & step)
        : step(step), n_matrices(int(step.products.size())), matrices_per_output(step.gate ? 2 : 1) {
        for (int m = 0; m < n_matrices / matrices_per_output; ++m) {
            output_strips += n_strips(m);
        }
    }

    int n_rows(int m) const { return int(step.products[m].weights->ne[1]); }
    int n_strips(int m) const { return ceil_div(n_rows(m), FV_STRIP_ROWS); }

    // Strips are counted through all the matrices in turn.
    panel_list strips(int first, int count) const {
        panel_list found;
        for (int m = 0, start = 0; m < n_matrices; start += n_strips(m++)) {
            add(found, m, std::max(first - start, 0), first + count - start);
        }
        return found;
    }

    // What gives up to `count` strips of the output.
    panel_list sources(int first, int count) const {
        if (!step.gate) {
            return strips(first, count);
        }
        panel_list found;
        add(found, 0, first, first + count);
        add(found, 1, first, first + count);
        return found;
    }

    // A few inputs wait on memory, and take tasks so small that other threads can help, if not so small that
    // setting them up shows.
    int strips_for_few_inputs(int n_threads) const {
        const size_t strip_bytes  = step.products[0].weights->nb[1] * FV_STRIP_ROWS * matrices_per_output;
        const int    fewest_tasks = strip_bytes < 8192 ? 4 : 16;
        return std::clamp(output_strips / n_threads / fewest_tasks, 1, TASK_STRIPS);
    }

    // The largest tasks that leave no thread much more than its share.
    task_size size_for_many_inputs(int n_inputs, int n_threads) const {
        task_size  size    = {TASK_STRIPS, FV_MATMUL_INPUTS};
        const auto too_few = [&] {
            return n_threads > 1 &&
                   ceil_div(output_strips, size.strips) * ceil_div(n_inputs, size.inputs) < 4 * n_threads;
        };
        while (too_few() && size.inputs > 30 && n_inputs > 30) {
            size.inputs -= 30; // a multiple of every tile
        }
        while (too_few() && size.strips > 1) {
            size.strips /= 2;
        }
        return size;
    }

  private:
    void add(panel_list & to, int m, int first_strip, int last_strip) const {
        const int first = first_strip * FV_STRIP_ROWS, last = std::min(last_strip * FV_STRIP_ROWS, n_rows(m));
        if (first < last) {
            to.panels[to.n_panels++] = {m, first, last - first};
        }
    }
};

} // namespace fv
