// Decides whether a large batch is quicker to look up in tables than to multiply, and readies the weights for that.
#pragma once

#include "lookup-costs.h"
#include "matmul-inputs.h"

#include <string_view>

namespace fv {

class lookup_strategy {
  public:
    int task_strips = 0; // of the output; 0 if multiplying is quicker

    lookup_strategy(const panels & all, const matmul_inputs & inputs, int n_inputs, scratch & memory)
        : all(all), matrices(inputs.matrices), lookup(matrices[0].kernels->lookup) {
        if (!lookup || n_inputs <= FV_LOOKUP_INPUTS || all.step.experts || !inputs.are_shared_by_all() ||
            !suits_matrices()) {
            return;
        }
        task_strips = quickest_task(n_inputs, memory.n_threads);
        for (int m = 0; task_strips && m < all.n_matrices; ++m) {
            entries[m] = {memory.shared<uint8_t>(all.n_rows(m) * lookup->row_bytes(matrices[m].n_cols)), all.n_rows(m)};
        }
        sums = memory.own<uint8_t>(size_t(task_strips) * all.matrices_per_output * FV_STRIP_ROWS * FV_LOOKUP_ROW_BYTES);
        has_entries = memory.shared<bool>(n_finding_tasks());
    }

    // False if some weight has no entry in the tables.
    bool prepare(team & threads) const {
        threads.share(n_finding_tasks(), [&](int task) {
            const panel_list rows = all.strips(task * TASK_STRIPS, TASK_STRIPS);
            has_entries[task]     = std::all_of(rows.begin(), rows.end(), [&](const panel & at) {
                const fv_matmul_task some = task_of(at, {});
                return matrices[at.matrix].kernels->lookup->find_entries(&some, entries[at.matrix], at.first_row);
            });
        });
        threads.barrier();
        return std::count(has_entries, has_entries + n_finding_tasks(), false) == 0;
    }

    void multiply(const panel_list & rows, const operands * with) const {
        fv_lookup_rows parts[MOST_MATRICES];
        std::transform(rows.begin(), rows.end(), with, parts, [&](const panel & at, const operands & own) {
            return fv_lookup_rows{entries[at.matrix], at.first_row, at.n_rows, own.y, own.y_stride};
        });
        const fv_matmul_task task = task_of(rows.panels[0], with[0]);
        lookup->multiply(&task, parts, rows.n_panels);
    }

  private:
    // So many strips, of any of the matrices, share one set of tables while their sums stay in the second-level cache.
    static constexpr int MOST_STRIPS = 128;
    static constexpr int FEWEST_ROWS = 512; // of the output: fewer do not repay the tables

    static constexpr size_t MOST_ENTRY_BYTES = 32 << 20;

    const panels &    all;
    const matrix *    matrices;
    const fv_lookup * lookup;

    fv_lookup_entries entries[MOST_MATRICES];
    uint8_t *         sums        = nullptr;
    bool *            has_entries = nullptr;

    int n_finding_tasks() const { return ceil_div(all.output_strips * all.matrices_per_output, TASK_STRIPS); }

    fv_matmul_task task_of(const panel & at, operands with) const {
        const matrix & of = matrices[at.matrix];
        return {of.rows + at.first_row * of.row_stride,
                of.row_stride,
                at.n_rows,
                of.n_cols,
                of.scale,
                with.inputs,
                of.input_bytes,
                with.n_inputs,
                nullptr,
                0,
                sums};
    }

    bool suits_matrices() const {
        size_t n_bytes = 0;
        for (int m = 0; m < all.n_matrices; ++m) {
            const fv_lookup * own = matrices[m].kernels->lookup;
            if (!own || own->multiply != lookup->multiply || all.n_rows(m) % FV_STRIP_ROWS != 0) {
                return false;
            }
            n_bytes += all.n_rows(m) * own->row_bytes(matrices[m].n_cols);
        }
        return all.output_strips * FV_STRIP_ROWS >= FEWEST_ROWS && n_bytes <= MOST_ENTRY_BYTES;
    }

    // FV_LOOKUP stands in for the timing.
    lookup_costs costs() const {
        static const std::string_view wanted = std::getenv("FV_LOOKUP") ? std::getenv("FV_LOOKUP") : "";
        return wanted == "on"    ? lookup_costs{8, 0, INFINITY}
               : wanted == "off" ? lookup_costs{0, 0, 0}
                                 : costs_of_lookup(*matrices[0].kernels);
    }

    // The strips in a task that finish soonest, idle threads and spare lanes counted.
    int quickest_task(int n_inputs, int n_threads) const {
        const int groups = ceil_div(n_inputs, FV_LOOKUP_INPUTS), each = all.matrices_per_output,
                  total = all.output_strips;

        const lookup_costs cost = costs();

        double soonest = (cost.multiplying * n_inputs / FV_LOOKUP_INPUTS - cost.entries) * total * each / n_threads;
        int    best    = 0;
        for (int strips = std::min(MOST_STRIPS / each, total); strips > 0; --strips) {
            const int    parts = ceil_div(total, strips);
            const double usual = cost.tables + double(total * each) / parts;
            const double time  = (ceil_div(parts * groups, n_threads) - 1) * usual + cost.tables + strips * each;
            if (time < soonest) {
                soonest = time;
                best    = strips;
            }
        }
        return best;
    }
};

} // namespace fv
