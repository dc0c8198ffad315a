// Our ternary weights for the matmul operation. An input is rounded to int8 with one step, so sums are exact integers.
#pragma once

#include "matmul-work.h"

namespace fv {

class ternary_weights {
  public:
    static constexpr int SMALL_BATCH = FV_DIRECT_BATCH;

    static bool reads(ggml_type type) { return type == GGML_TYPE_FV_T2 || type == GGML_TYPE_FV_T1; }

    ternary_weights(const matmul_work & work, scratch & memory)
        : work(work), cols(work.n_cols()), lookup_rows(may_look_up() ? LOOKUP_STRIPS * FV_STRIP_ROWS : 0),
          lookup_strips(lookup_rows ? plan_lookups(memory.n_threads) : 0) {
        values      = work.input_memory<int8_t>(memory, cols);
        scales      = work.input_memory<fv_row_scale>(memory, 1);
        digits      = memory.own<uint8_t>(work.n_inputs == 1 ? 0 : size_t(TILED_TASK.strips) * FV_STRIP_ROWS * cols);
        lookup_sums = memory.own<uint8_t>(lookup_rows * FV_LOOKUP_ROW_BYTES);
        for (int m = 0; m < work.n_matrices; ++m) {
            indices[m] = memory.shared<uint16_t>(lookup_rows ? cols / FV_LOOKUP_COLS * index_stride(m) : 0);
        }
    }

    int most_outputs() const {
        return std::max(TILED_TASK.strips * FV_STRIP_ROWS * std::min(work.n_inputs, TILED_TASK.inputs),
                        lookup_rows / work.matrices_per_output() * FV_LOOKUP_INPUTS);
    }

    void encode(const fv_kernels & kernels, int t, const float * input) const {
        scales[t] =
            kernels.quantize(input, int(work.x->ne[0]), work.params.input_norm, cols, values + size_t(t) * cols);
    }

    task_size prepare(team & threads, const fv_kernels & kernels) const {
        if (!looks_up(kernels)) {
            return work.enough_tasks(TILED_TASK, threads.size);
        }
        const int all_strips = work.output_strips * work.matrices_per_output();
        threads.share(ceil_div(all_strips, TILED_TASK.strips), [&](int task) {
            for (const panel & at : work.strips(task * TILED_TASK.strips, TILED_TASK.strips)) {
                kernels.lookup->index[packing(at)](work.weights(at), at.n_strips, cols, index_of(at),
                                                   index_stride(at.matrix));
            }
        });
        threads.barrier();
        return {lookup_strips, FV_LOOKUP_INPUTS};
    }

    void multiply(const fv_kernels & kernels, const panel_list & rows, int first, int count) const {
        const fv_inputs inputs = {values + size_t(first) * cols, scales + first, cols, count};
        if (looks_up(kernels)) {
            fv_lookup_rows parts[3];
            std::transform(rows.begin(), rows.end(), parts, [&](const panel & at) {
                return fv_lookup_rows{index_of(at), index_stride(at.matrix), at.n_strips * FV_STRIP_ROWS, scale(at)};
            });
            // The results of our own node's matrices follow each other.
            return kernels.lookup->matmul(parts, rows.n_panels, &inputs, rows.panels[0].y, rows.panels[0].y_stride,
                                          lookup_sums);
        }
        for (const panel & at : rows) {
            // Digits at 1.6 bits cost too much to extract twice.
            if (work.n_inputs <= (packing(at) == FV_2BIT ? SMALL_BATCH : kernels.one_pass_batch)) {
                kernels.ternary_dot[packing(at)](work.weights(at), at.n_strips, &inputs, scale(at), at.y, at.y_stride);
            } else {
                kernels.ternary_unpack[packing(at)](work.weights(at), at.n_strips, cols, digits);
                kernels.digit_matmul(digits, at.n_strips, &inputs, scale(at), at.y, at.y_stride);
            }
        }
    }

  private:
    // A panel is unpacked once for this many inputs, a multiple of every tile.
    static constexpr task_size TILED_TASK = {TASK_STRIPS, FV_MATMUL_INPUTS};
    // So many strips, of any of the matrices, share one set of tables while their sums stay in the second-level cache.
    static constexpr int LOOKUP_STRIPS   = 128;
    static constexpr int LOOKUP_MIN_ROWS = 512; // of the output: fewer do not repay the tables

    // The time of a task, in that of looking up one strip: for its tables, and for a strip if it multiplies instead.
    static constexpr double TABLES_COST = 11, MULTIPLYING_COST = 1.6;

    const matmul_work & work;
    const int           cols, lookup_rows, lookup_strips;

    int8_t *       values;
    fv_row_scale * scales;
    uint8_t *      digits;
    uint8_t *      lookup_sums;
    uint16_t *     indices[3];

    fv_packing packing(const panel & at) const {
        return work.matrices[at.matrix].weights->type == GGML_TYPE_FV_T2 ? FV_2BIT : FV_1P6BIT;
    }

    float scale(const panel & at) const { return work.params.scales[at.matrix]; }

    size_t     index_stride(int m) const { return size_t(work.n_strips(m)) * FV_LINE; }
    uint16_t * index_of(const panel & at) const { return indices[at.matrix] + at.strip * FV_LINE; }

    bool looks_up(const fv_kernels & kernels) const { return kernels.lookup && lookup_strips; }

    bool may_look_up() const {
        return work.output_strips * FV_STRIP_ROWS >= LOOKUP_MIN_ROWS && work.n_inputs > FV_LOOKUP_INPUTS;
    }

    // The strips in a task that finish soonest, idle threads and spare lanes counted; 0 if multiplying does.
    int plan_lookups(int n_threads) const {
        const int groups = ceil_div(work.n_inputs, FV_LOOKUP_INPUTS), each = work.matrices_per_output();
        const int all = work.output_strips;

        double soonest = MULTIPLYING_COST * all * each * work.n_inputs / FV_LOOKUP_INPUTS / n_threads;
        int    best    = 0;
        for (int strips = std::min(LOOKUP_STRIPS / each, all); strips * each > TABLES_COST; --strips) {
            const int    parts = ceil_div(all, strips);
            const double usual = TABLES_COST + double(all * each) / parts;
            const double time  = (ceil_div(parts * groups, n_threads) - 1) * usual + TABLES_COST + strips * each;
            if (time < soonest) {
                soonest = time;
                best    = strips;
            }
        }
        return best;
    }
};

} // namespace fv
