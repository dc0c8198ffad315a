// Which inputs a matmul step multiplies by which expert, and where the results go. A step without experts has one.
//
// A choice is one input with one expert. Choices have places, sorted by expert, and a batch is consecutive places.
#pragma once

#include "op.h"

namespace fv {

struct batch {
    int expert;
    int first;
    int count;
};

class routing {
  public:
    const int n_inputs; // that are encoded
    const int n_choices;

    routing(const matmul_step & step, scratch & memory)
        : n_inputs(int(step.wanted ? step.wanted->ne[0] : ggml_nrows(step.x))),
          n_choices(step.experts ? int(ggml_nelements(step.experts)) : n_inputs), step(step) {
        if (step.experts) {
            n_experts = int(step.products[0].weights->ne[2]);
            starts    = memory.own<int>(n_experts + 2);
            choices   = memory.own<int>(n_choices);
            batches   = memory.own<batch>(n_choices);
        }
    }

    bool has_rows_in_order() const { return !step.experts && !step.wanted; }

    // The row of x that an encoded input comes from.
    int source_row(int input) const {
        const int found = step.wanted ? row<int32_t>(step.wanted)[input] : input;
        GGML_ASSERT(!step.wanted || (found >= 0 && found < step.x->ne[1]));
        return found;
    }

    // A token's experts may share one input, or each have their own.
    int input_at(int place) const {
        const int n_used = int(step.experts->ne[0]), n_own = int(step.x->ne[1]);
        return choices[place] / n_used * n_own + choices[place] % n_used % n_own;
    }

    int output_row(int place) const { return step.experts ? choices[place] : source_row(place); }

    // Those before this place name no expert, and give zeros.
    int first_place() const { return step.experts ? starts[0] : 0; }

    // Returns how many batches there are. Every thread sorts the choices for itself, which saves a barrier.
    int make_batches(int most_inputs) {
        batch_size = most_inputs;
        if (!step.experts) {
            return ceil_div(n_inputs, batch_size);
        }
        sort_choices();
        int count = 0;
        for (int expert = 0; expert < n_experts; ++expert) {
            for (int first = starts[expert]; first < starts[expert + 1]; first += batch_size) {
                batches[count++] = {expert, first, std::min(batch_size, starts[expert + 1] - first)};
            }
        }
        return count;
    }

    batch batch_at(int index) const {
        return step.experts ? batches[index]
                            : batch{0, index * batch_size, std::min(batch_size, n_inputs - index * batch_size)};
    }

  private:
    const matmul_step & step;

    int     n_experts  = 1;
    int     batch_size = 0;
    int *   starts     = nullptr; // of each expert's places
    int *   choices    = nullptr;
    batch * batches    = nullptr;

    template <class F> void each_choice(F use) const {
        for (int token = 0, choice = 0; token < step.experts->ne[1]; ++token) {
            for (int used = 0; used < step.experts->ne[0]; ++used) {
                const int expert =
                    *reinterpret_cast<int32_t *>(row<char>(step.experts, token) + used * step.experts->nb[0]);
                GGML_ASSERT(expert >= -1 && expert < n_experts);
                use(choice++, expert);
            }
        }
    }

    void sort_choices() {
        std::fill_n(starts, n_experts + 2, 0);
        each_choice([&](int, int expert) { ++starts[expert + 2]; });
        std::partial_sum(starts, starts + n_experts + 2, starts);
        each_choice([&](int choice, int expert) { choices[starts[expert + 1]++] = choice; });
    }
};

} // namespace fv
