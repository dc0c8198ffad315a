// Ternary weights for the linear operation. An input is rounded to int8 with one step, so sums are exact integers.
#pragma once

#include "linear-work.h"

namespace fv {

class ternary_format {
  public:
    static constexpr int STRIP_ROWS         = FV_STRIP_ROWS;
    static constexpr int SMALL_BATCH        = FV_DIRECT_BATCH;
    static constexpr int SMALL_BATCH_STRIPS = 4;

    static bool reads(ggml_type type) { return type == GGML_TYPE_FV_T2 || type == GGML_TYPE_FV_T1; }

    ternary_format(const linear_work & work, scratch & memory)
        : work(work), cols(work.n_cols()), lookup_rows(may_look_up() ? LOOKUP_TASK.strips * STRIP_ROWS : 0),
          lookup_strips(lookup_rows ? plan_lookups(memory.n_threads) : 0) {
        values = work.input_memory<int8_t>(memory, cols);
        scales = work.input_memory<fv_row_scale>(memory, 1);
        digits = memory.own<uint8_t>(work.n_inputs <= SMALL_BATCH ? 0 : size_t(TILED_TASK.strips) * STRIP_ROWS * cols);
        lookup_sums = memory.own<uint8_t>(lookup_rows * FV_LOOKUP_ROW_BYTES);
        for (int m = 0; m < work.n_matrices; ++m) {
            indices[m] = memory.shared<uint16_t>(lookup_rows ? cols / FV_LOOKUP_COLS * index_stride(m) : 0);
        }
    }

    int most_outputs() const {
        return std::max(TILED_TASK.strips * STRIP_ROWS * std::min(work.n_inputs, TILED_TASK.inputs),
                        lookup_rows * LOOKUP_TASK.inputs);
    }

    void encode(const fv_kernels & kernels, int t, const float * input, int length) const {
        scales[t] = kernels.quantize(input, length, work.params.input_norm, cols, values + size_t(t) * cols);
    }

    task_size prepare(team & threads, const fv_kernels & kernels) const {
        if (!looks_up(kernels)) {
            return work.enough_tasks(TILED_TASK, threads.size);
        }
        threads.share(work.count_panels(work.n_matrices, TILED_TASK.strips), [&](int task) {
            const panel at = work.locate(task, TILED_TASK.strips);
            kernels.lookup->index[packing(at)](work.weights(at), at.n_strips, cols, index_of(at),
                                               index_stride(at.matrix));
        });
        threads.barrier();
        return {lookup_strips, LOOKUP_TASK.inputs};
    }

    void multiply(const fv_kernels & kernels, const panel & at, int first, int count, float * y,
                  size_t y_stride) const {
        const fv_inputs inputs = {values + size_t(first) * cols, scales + first, cols, count};
        const float     scale  = work.params.scales[at.matrix];
        if (work.n_inputs <= SMALL_BATCH) {
            kernels.ternary_dot[packing(at)](work.weights(at), at.n_strips, &inputs, scale, y, y_stride);
        } else if (looks_up(kernels)) {
            kernels.lookup->matmul(index_of(at), index_stride(at.matrix), at.n_strips, &inputs, scale, y, y_stride,
                                   lookup_sums);
        } else {
            kernels.ternary_unpack[packing(at)](work.weights(at), at.n_strips, cols, digits);
            kernels.digit_matmul(digits, at.n_strips, &inputs, scale, y, y_stride);
        }
    }

  private:
    // A panel is unpacked once for this many inputs, a multiple of every tile.
    static constexpr task_size TILED_TASK = {4, 180};
    // These strips share one set of tables, while their sums stay in the second-level cache.
    static constexpr task_size LOOKUP_TASK     = {64, FV_LOOKUP_INPUTS};
    static constexpr int       LOOKUP_MIN_ROWS = 512; // of the output: fewer do not repay the tables

    // The time of a task, in that of looking up one strip: for its tables, and for a strip if it multiplies instead.
    static constexpr double TABLES_COST = 11, MULTIPLYING_COST = 1.6;

    static_assert(SMALL_BATCH_STRIPS <= TILED_TASK.strips);

    const linear_work work;
    const int         cols, lookup_rows, lookup_strips;

    int8_t *       values;
    fv_row_scale * scales;
    uint8_t *      digits;
    uint8_t *      lookup_sums;
    uint16_t *     indices[3];

    fv_packing packing(const panel & at) const {
        return work.matrices[at.matrix]->type == GGML_TYPE_FV_T2 ? FV_2BIT : FV_1P6BIT;
    }

    size_t     index_stride(int m) const { return size_t(work.n_strips(m)) * FV_LINE; }
    uint16_t * index_of(const panel & at) const { return indices[at.matrix] + at.strip * FV_LINE; }

    bool looks_up(const fv_kernels & kernels) const { return kernels.lookup && lookup_strips; }

    bool may_look_up() const { return work.n_rows >= LOOKUP_MIN_ROWS && work.n_inputs > FV_LOOKUP_INPUTS; }

    // The strips in a task that finish soonest, idle threads and spare lanes counted; 0 if multiplying does.
    int plan_lookups(int n_threads) const {
        const int n_outputs = work.n_outputs(), groups = ceil_div(work.n_inputs, FV_LOOKUP_INPUTS);

        double soonest = MULTIPLYING_COST * work.n_rows / STRIP_ROWS * work.n_inputs / FV_LOOKUP_INPUTS / n_threads;
        int    best    = 0;
        for (int strips = LOOKUP_TASK.strips; strips > TABLES_COST; --strips) {
            const int    panels = work.count_panels(n_outputs, strips), tasks = panels * groups;
            const double usual = TABLES_COST + double(work.n_rows) / STRIP_ROWS / panels;
            const double time =
                (ceil_div(tasks, n_threads) - 1) * usual + TABLES_COST + std::min(strips, work.n_strips(0));
            if (time < soonest) {
                soonest = time;
                best    = strips;
            }
        }
        return best;
    }
};

} // namespace fv
