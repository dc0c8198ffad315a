// Chosen rows of an ordinary model's head, times hidden states, with the bits that the whole matmul gives for one.
#pragma once

#include "ggml-cpu.h"
#include "ggml-fv-index.h"
#include "matrix.h"

namespace fv {

class head_rows {
  public:
    // Each thread keeps its own copy of the hidden states, which spares a barrier.
    head_rows(const ggml_fv_index & index, int n_states, scratch & memory)
        : index(index), traits(ggml_get_type_traits_cpu(index.head_type)),
          format(format_for(index.head_type, index.width, index.n_vocab)),
          row_bytes(ggml_row_size(index.head_type, index.width)),
          head(format < 0 ? matrix() : matrix(format, index.width, index.head, row_bytes)),
          input_bytes(format < 0 ? GGML_PAD(ggml_row_size(traits->vec_dot_type, index.width), FV_LINE)
                                 : head.input_bytes),
          inputs(memory.own<uint8_t>(n_states * input_bytes)), rows(memory, 1, row_bytes) {}

    void set_hidden_state(int which, const float * values) const {
        uint8_t * to = inputs + which * input_bytes;
        if (format >= 0) {
            head.encode(values, to);
        } else {
            ggml_get_type_traits_cpu(traits->vec_dot_type)->from_float(values, to, index.width);
        }
    }

    void multiply(int which, const int32_t * tokens, int count, float * y) const {
        const uint8_t * input = inputs + which * input_bytes;
        if (format >= 0) {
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
    const int                    format; // -1 leaves the rows to ggml's dot product
    const size_t                 row_bytes;
    const matrix                 head;
    const size_t                 input_bytes;
    uint8_t *                    inputs;
    const multiplier             rows;
};

} // namespace fv
