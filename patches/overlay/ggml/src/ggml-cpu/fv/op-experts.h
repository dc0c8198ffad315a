// MUL_MAT_ID: each token is multiplied by the experts that were chosen for it. A choice is one token with one expert.
#pragma once

#include "matmul-work.h"
#include "matrix.h"

namespace fv {

class experts_op {
  public:
    experts_op(const step & step, scratch & memory)
        : out(step.node), experts(out->src[0]), x(out->src[1]), ids(out->src[2]), first_expert(experts),
          n_rows(int(out->ne[0])), n_experts(int(experts->ne[2])), n_used(int(ids->ne[0])),
          n_choices(n_used * int(ids->ne[1])), most_inputs(std::min(n_choices, FV_MATMUL_INPUTS)),
          starts(memory.own<int>(n_experts + 2)), choices(memory.own<int>(n_choices)),
          batches(memory.own<batch>(n_choices)), results(memory.own<float>(size_t(most_inputs) * TASK_ROWS)),
          rows(memory, most_inputs, n_rows % FV_STRIP_ROWS ? first_expert.row_bytes : 0),
          inputs(memory.shared<uint8_t>(n_choices * first_expert.input_bytes)) {}

    void run(team & threads, const fv_kernels &) const {
        sort_choices();
        share_rows(threads, n_choices, [&](int place) {
            const int choice = choices[place];
            if (place < starts[0]) {
                std::fill_n(nth_row(out, choice), n_rows, 0.0f);
            } else {
                first_expert.encode(row(x, choice % n_used % x->ne[1], choice / n_used), input_at(place));
            }
        });
        const int n_batches = list_batches(), n_parts = ceil_div(n_rows, TASK_ROWS);
        threads.barrier();
        threads.share(n_batches * n_parts,
                      [&](int task) { multiply(batches[task / n_parts], task % n_parts * TASK_ROWS); });
    }

  private:
    static constexpr int TASK_ROWS = TASK_STRIPS * FV_STRIP_ROWS;

    struct batch {
        int expert;
        int first; // place in the sorted choices
        int count;
    };

    const ggml_tensor *out, *experts, *x, *ids;
    const matrix       first_expert;
    const int          n_rows, n_experts, n_used, n_choices, most_inputs;

    int *            starts; // of each expert's choices. Those before the first name no expert.
    int *            choices;
    batch *          batches;
    float *          results;
    const multiplier rows;
    uint8_t *        inputs;

    uint8_t * input_at(int place) const { return inputs + place * first_expert.input_bytes; }

    int expert_of(int choice) const {
        const auto *  token = row<char>(ids, choice / n_used);
        const int32_t id    = *reinterpret_cast<const int32_t *>(token + choice % n_used * ids->nb[0]);
        GGML_ASSERT(id >= -1 && id < n_experts);
        return id;
    }

    // Every thread sorts them for itself, which saves a barrier.
    void sort_choices() const {
        std::fill_n(starts, n_experts + 2, 0);
        for (int choice = 0; choice < n_choices; ++choice) {
            ++starts[expert_of(choice) + 2];
        }
        std::partial_sum(starts, starts + n_experts + 2, starts);
        for (int choice = 0; choice < n_choices; ++choice) {
            choices[starts[expert_of(choice) + 1]++] = choice;
        }
    }

    int list_batches() const {
        int count = 0;
        for (int expert = 0; expert < n_experts; ++expert) {
            for (int first = starts[expert]; first < starts[expert + 1]; first += most_inputs) {
                batches[count++] = {expert, first, std::min(most_inputs, starts[expert + 1] - first)};
            }
        }
        return count;
    }

    void multiply(const batch & some, int first_row) const {
        matrix weights = first_expert;
        weights.rows += some.expert * experts->nb[2];

        const int count = std::min(TASK_ROWS, n_rows - first_row);
        rows.consecutive(weights, first_row, count, input_at(some.first), some.count, results, TASK_ROWS);
        for (int i = 0; i < some.count; ++i) {
            std::copy_n(results + i * TASK_ROWS, count, nth_row(out, choices[some.first + i]) + first_row);
        }
    }
};

} // namespace fv
