// Chosen rows of a model's head, times hidden states, with the bits that the whole matmul gives for one.
#pragma once

#include "ggml-cpu.h"
#include "ggml-fv-index.h"
#include "matrix.h"

namespace fv {

class head_rows {
  public:
    // Each thread keeps its own copy of the hidden states, which spares a barrier.
    head_rows(const index_step & step, int n_states, scratch & memory)
        : index(*step.job->index), traits(ggml_get_type_traits_cpu(index.head_type)),
          row_bytes(ggml_row_size(index.head_type, index.width)),
          head(step.head_kernels ? matrix(step.head_kernels, index.width, index.head, row_bytes) : matrix()),
          input_bytes(head.kernels ? head.input_bytes
                                   : GGML_PAD(ggml_row_size(traits->vec_dot_type, index.width), FV_LINE)),
          inputs(memory.own<uint8_t>(n_states * input_bytes)), rows(memory, 1, head) {}

    void set_hidden_state(int which, const float * values) const {
        uint8_t * to = inputs + which * input_bytes;
        if (head.kernels) {
            head.encode(values, to);
        } else {
            ggml_get_type_traits_cpu(traits->vec_dot_type)->from_float(values, to, index.width);
        }
    }

    void multiply(int which, const int32_t * tokens, int count, float * y) const {
        const uint8_t * input = inputs + which * input_bytes;
        if (head.kernels) {
            return rows.listed(head, tokens, count, input, y);
        }
        for (int i = 0; i < count; ++i) {
            fetch(index.head, row_bytes, tokens[std::min(i + ROWS_AHEAD, count - 1)] * row_bytes);
            traits->vec_dot(index.width, y + i, 0, index.head + tokens[i] * row_bytes, 0, input, 0, 1);
        }
    }

  private:
    static constexpr int ROWS_AHEAD = 3;

    const ggml_fv_index &        index;
    const ggml_type_traits_cpu * traits;
    const size_t                 row_bytes;
    const matrix                 head;
    const size_t                 input_bytes;
    uint8_t *                    inputs;
    const multiplier             rows;
};

template <> class operation<head_rows_step> {
  public:
    operation(const head_rows_step & step, scratch & memory) : out(step.node), head(step, 1, memory) {}

    const char * name() const { return "rows"; }

    void run(team & threads, const fv_kernels &) const {
        const int count = int(out->ne[0]);
        head.set_hidden_state(0, row(out->src[0]));
        threads.share(ceil_div(count, TASK_ROWS), [&](int task) {
            const int first = task * TASK_ROWS;
            head.multiply(0, row<int32_t>(out->src[1]) + first, std::min(TASK_ROWS, count - first), row(out) + first);
        });
    }

  private:
    static constexpr int TASK_ROWS = 256;

    const ggml_tensor * out;
    const head_rows     head;
};

} // namespace fv
