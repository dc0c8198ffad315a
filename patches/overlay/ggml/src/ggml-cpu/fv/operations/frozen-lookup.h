// Gives tokens their rows of a table that is stored as residuals.
#pragma once

#include "code-queries.h"

namespace fv {

template <> class operation<frozen_lookup_step> {
  public:
    operation(const frozen_lookup_step & step, scratch & memory)
        : step(step), table(*step.table), n_tokens(int(ggml_nrows(step.out))), padded(table.padded_width()),
          map_width(GGML_PAD(table.width, FV_HALF_MULTIPLE)), levels(memory.own<int8_t>(padded)),
          values(memory.own<float>(padded)), rotated(memory.own<float>(padded)),
          weights(memory.own<float>(FV_QUERIES * padded)), mixed(memory.own<float>(FV_QUERIES * map_width)),
          all_rows(memory.own<int32_t>(padded)) {}

    const char * name() const { return "lookup"; }

    void run(team & threads, const fv_kernels & kernels) const {
        if (!table.has_codes()) {
            return share_rows(threads, n_tokens, [&](int t) { write_plain_row(kernels, t); });
        }
        // Threads with too few tokens to share take columns of the map instead.
        const int n_groups = ceil_div(n_tokens, FV_QUERIES), wanted_parts = ceil_div(threads.size, n_groups);
        const int part_cols = GGML_PAD(ceil_div(map_width, wanted_parts), FV_LINE);
        const int n_parts   = ceil_div(map_width, part_cols);

        std::iota(all_rows, all_rows + padded, 0);
        threads.share(n_groups * n_parts, [&](int task) {
            const int first = task / n_parts * FV_QUERIES, col = task % n_parts * part_cols;
            write_mapped_rows(kernels, first, std::min(FV_QUERIES, n_tokens - first), col,
                              std::min(part_cols, map_width - col));
        });
    }

  private:
    const frozen_lookup_step & step;
    const ggml_fv_residuals &  table;
    const int                  n_tokens, padded, map_width;

    int8_t *  levels;
    float *   values;
    float *   rotated;
    float *   weights;
    float *   mixed;
    int32_t * all_rows;

    int32_t token_at(int t) const {
        const int32_t token = step.tokens ? nth_id(step.tokens, t) : 0;
        GGML_ASSERT(token >= 0 && token < table.n_rows);
        return token;
    }

    // Returns the levels' step.
    float decode(const fv_kernels & kernels, int32_t token) const {
        kernels.decode_residual(table.planes_of(token), table.depth(token), padded, levels);
        return ggml_fp16_to_fp32(table.steps[token]);
    }

    void write_plain_row(const fv_kernels & kernels, int t) const {
        const float size = decode(kernels, token_at(t));
        std::copy_n(levels, padded, values);
        rotate_runs(kernels, table, values, rotated);

        float * to = nth_row(step.out, t);
        for (int i = 0; i < table.width; ++i) {
            to[i] = table.mean[i] + rotated[i] * size * table.column_scales[i];
        }
    }

    void weigh_map_rows(const fv_kernels & kernels, int32_t token, int place) const {
        float signs[FV_MAX_CODE_BITS];
        fv_expand_code(table.index.codes, table.index.bits, token, ggml_fp16_to_fp32(table.code_scale[token]), signs);
        std::fill_n(values, padded, 0.0f);
        for (int bit = 0; bit < table.index.bits; ++bit) {
            values[table.bit_axes[bit]] += signs[bit] * table.bit_weights[bit];
        }
        rotate_runs(kernels, table, values, rotated);

        const float size = decode(kernels, token);
        for (int i = 0; i < padded; ++i) {
            weights[i * FV_QUERIES + place] = rotated[i] + levels[i] * size;
        }
    }

    void write_mapped_rows(const fv_kernels & kernels, int first, int count, int col, int n_cols) const {
        for (int t = 0; t < count; ++t) {
            weigh_map_rows(kernels, token_at(first + t), t);
        }
        const fv_half_rows map = {table.index.map + col, size_t(map_width), all_rows, padded, n_cols, nullptr};
        kernels.half_mix(&map, weights, count, mixed, map_width);
        for (int t = 0; t < count; ++t) {
            const float * own = mixed + t * map_width;
            std::transform(own, own + std::min(n_cols, table.width - col), table.mean + col,
                           nth_row(step.out, first + t) + col, std::plus<float>());
        }
    }
};

} // namespace fv
