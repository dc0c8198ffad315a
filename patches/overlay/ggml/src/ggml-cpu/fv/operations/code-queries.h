// Turns hidden states into what an index's codes are multiplied by.
#pragma once

#include "ggml-fv-index.h"
#include "matrix.h"

#include <functional>

namespace fv {

// A table's rotation, which is its own inverse.
inline void rotate_runs(const fv_kernels & kernels, const ggml_fv_residuals & table, const float * x, float * y) {
    for (int first = 0, run = table.rotated_run(); first < table.padded_width(); first += run) {
        kernels.hadamard(x + first, run, y + first);
    }
}

class code_queries {
  public:
    code_queries(const ggml_fv_index & index, const fv_matmul_kernels * half_kernels, int most_states, scratch & memory)
        : index(index), padded_width(GGML_PAD(index.width, FV_HALF_MULTIPLE)),
          n_mapped(index.residuals ? index.residuals->padded_width() : index.bits),
          map(half_kernels, padded_width, index.map, padded_width * sizeof(uint16_t)),
          map_rows(memory, most_states, map), centred(memory.own<uint8_t>(most_states * map.input_bytes)),
          mapped(memory.shared<float>(size_t(most_states) * n_mapped)), on_axes(memory.own<float>(n_mapped)),
          queries(memory.own<fv_code_query>(most_states)), offsets(memory.own<float>(most_states)) {}

    // All threads call this, and it has a barrier.
    template <class F> void prepare(team & threads, const fv_kernels & kernels, int n_states, F hidden_state) const {
        for (int t = 0; t < n_states; ++t) {
            float * state = reinterpret_cast<float *>(centred + t * map.input_bytes);
            std::transform(hidden_state(t), hidden_state(t) + index.width, index.mean_state, state,
                           std::minus<float>());
            std::fill(state + index.width, state + padded_width, 0.0f);
            offsets[t] = std::inner_product(index.mean_row, index.mean_row + index.width, state, 0.f);
        }
        threads.share(ceil_div(n_mapped, MAP_ROWS), [&](int task) {
            const int first = task * MAP_ROWS;
            map_rows.consecutive(map, first, std::min(MAP_ROWS, n_mapped - first),
                                 {centred, n_states, mapped + first, size_t(n_mapped)});
        });
        threads.barrier();
        for (int t = 0; t < n_states; ++t) {
            float for_bits[FV_MAX_CODE_BITS];
            fv_prepare_code_query(index.residuals ? onto_bits(kernels, t, for_bits) : mapped_state(t), index.bits, 0,
                                  queries + t);
            queries[t].step *= index.query_scale;
        }
    }

    const fv_code_query & query(int t) const { return queries[t]; }
    const float *         mapped_state(int t) const { return mapped + size_t(t) * n_mapped; }

    // What every token's logit has from the mean row.
    float offset(int t) const { return offsets[t]; }

  private:
    static constexpr int MAP_ROWS = 32;

    const ggml_fv_index & index;
    const int             padded_width, n_mapped;
    const matrix          map;
    const multiplier      map_rows;

    uint8_t *       centred;
    float *         mapped;
    float *         on_axes;
    fv_code_query * queries;
    float *         offsets;

    // A frozen head's one map serves its residuals. Its codes lie on the axes before the rotation.
    const float * onto_bits(const fv_kernels & kernels, int t, float * for_bits) const {
        const ggml_fv_residuals & table = *index.residuals;
        rotate_runs(kernels, table, mapped_state(t), on_axes);
        for (int bit = 0; bit < index.bits; ++bit) {
            for_bits[bit] = on_axes[table.bit_axes[bit]] * table.bit_weights[bit];
        }
        return for_bits;
    }
};

// For whole groups of tokens.
inline void multiply_codes(const fv_kernels & kernels, const ggml_fv_index & index, const fv_code_query & query,
                           int first, int count, float * y) {
    kernels.code_logits(index.codes + size_t(first) * (index.bits / 8), count / FV_GROUP_TOKENS, index.bits / 8, &query,
                        nullptr, 0, y);
}

} // namespace fv
