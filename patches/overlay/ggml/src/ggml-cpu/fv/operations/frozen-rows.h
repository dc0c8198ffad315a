// The exact logits of a frozen head: a token's code times one query, and its residual times another.
// Every path here gives the same bits.
#pragma once

#include "code-queries.h"

namespace fv {

class frozen_rows {
  public:
    static constexpr int TILE_TOKENS = 256;

    frozen_rows(const ggml_fv_residuals & table, const fv_matmul_kernels * byte_kernels, int most_states,
                scratch & memory)
        : table(table), n_cols(GGML_PAD(table.padded_width(), byte_kernels->format.block_cols)),
          levels(memory.own<int8_t>(size_t(DECODED_ROWS) * n_cols)), decoded(byte_kernels, n_cols, levels, n_cols),
          rows(memory, most_states, decoded), padded_query(memory.own<float>(n_cols)),
          inputs(memory.own<uint8_t>(most_states * decoded.input_bytes)),
          dots(memory.own<float>(most_states * TILE_TOKENS)) {}

    // Each thread calls this for itself, once the queries are prepared.
    void take_queries(const code_queries & queries, int count) const {
        std::fill_n(levels, size_t(DECODED_ROWS) * n_cols, 0);
        std::fill_n(padded_query, n_cols, 0.0f);
        for (int t = 0; t < count; ++t) {
            std::copy_n(queries.mapped_state(t), table.padded_width(), padded_query);
            decoded.encode(padded_query, inputs + t * decoded.input_bytes);
        }
    }

    // scan_of(token) gives what its code does.
    template <class F>
    void listed(const fv_kernels & kernels, const code_queries & queries, int t, const int32_t * tokens, int count,
                F scan_of, float * y) const {
        for (int i = 0; i < count; ++i) {
            fetch(table.first_plane + tokens[i], 1);
        }
        for (int i = -ROWS_AHEAD; i < count; ++i) {
            if (i + ROWS_AHEAD < count) {
                announce(tokens[i + ROWS_AHEAD]);
            }
            if (i < 0) {
                continue;
            }
            const int place = i % FV_STRIP_ROWS;
            decode(kernels, tokens[i], place);
            if (place + 1 == FV_STRIP_ROWS || i + 1 == count) {
                strip(kernels, queries.offset(t), t, tokens + i - place, place + 1, scan_of, y + i - place);
            }
        }
    }

    // For all of `count` hidden states. logits_of(t) gives that one's whole row.
    template <class F>
    void tile(const fv_kernels & kernels, const code_queries & queries, int count, int first, F logits_of) const {
        const int real = std::min(TILE_TOKENS, table.n_rows - first), padded = GGML_PAD(real, FV_GROUP_TOKENS);
        for (int from = 0; from < padded; from += DECODED_ROWS) {
            for (int r = from; r < std::min(real, from + DECODED_ROWS); ++r) {
                decode(kernels, first + r, r - from);
            }
            rows.consecutive(decoded, 0, DECODED_ROWS, {inputs, count, dots + from, TILE_TOKENS});
        }
        for (int t = 0; t < count; ++t) {
            alignas(FV_LINE) float values[TILE_TOKENS];
            multiply_codes(kernels, table.index, queries.query(t), first, padded, values);

            const fv_residual_terms terms = {table.index.prior + first, table.code_scale + first, table.steps + first,
                                             queries.offset(t)};
            kernels.residual_logits(&terms, padded, values, dots + t * TILE_TOKENS,
                                    real == padded ? logits_of(t) + first : values);
            std::copy_n(values, real == padded ? 0 : real, logits_of(t) + first);
        }
    }

  private:
    static constexpr int DECODED_ROWS = FV_GROUP_TOKENS, ROWS_AHEAD = 12;

    const ggml_fv_residuals & table;
    const int                 n_cols;

    int8_t *         levels;
    const matrix     decoded;
    const multiplier rows;
    float *          padded_query;
    uint8_t *        inputs;
    float *          dots;

    void announce(int token) const {
        fetch(table.planes_of(token), table.depth(token) * table.padded_width() / 8);
        fetch(table.steps + token, 1);
        fetch(table.code_scale + token, 1);
        fetch(table.index.prior + token, 1);
    }

    void decode(const fv_kernels & kernels, int token, int place) const {
        kernels.decode_residual(table.planes_of(token), table.depth(token), table.padded_width(),
                                levels + size_t(place) * n_cols);
    }

    // Of rows that are decoded already.
    template <class F>
    void strip(const fv_kernels & kernels, float offset, int t, const int32_t * tokens, int count, F & scan_of,
               float * y) const {
        float    scans[FV_STRIP_ROWS] = {}, prior[FV_STRIP_ROWS] = {};
        uint16_t code_scale[FV_STRIP_ROWS] = {}, steps[FV_STRIP_ROWS] = {};
        for (int i = 0; i < count; ++i) {
            scans[i]      = scan_of(tokens[i]);
            prior[i]      = table.index.prior[tokens[i]];
            code_scale[i] = table.code_scale[tokens[i]];
            steps[i]      = table.steps[tokens[i]];
        }
        rows.consecutive(decoded, 0, FV_STRIP_ROWS, {inputs + t * decoded.input_bytes, 1, dots, 0});

        const fv_residual_terms terms = {prior, code_scale, steps, offset};
        kernels.residual_logits(&terms, FV_STRIP_ROWS, scans, dots, scans);
        std::copy_n(scans, count, y);
    }
};

// Every logit, for a batch that scores text.
template <> class operation<frozen_head_step> {
  public:
    operation(const frozen_head_step & step, scratch & memory)
        : step(step), n_states(int(ggml_nrows(step.out))),
          batch(ceil_div(n_states, std::max(ceil_div(n_states, FV_MATMUL_INPUTS), 1))),
          queries(step.table->index, step.map_kernels, batch, memory),
          rows(*step.table, step.byte_kernels, batch, memory) {}

    const char * name() const { return "frozen"; }

    void run(team & threads, const fv_kernels & kernels) const {
        for (int first = 0; first < n_states; first += batch) {
            if (first > 0) {
                threads.barrier();
            }
            const int count = std::min(batch, n_states - first);
            queries.prepare(threads, kernels, count, [&](int t) { return nth_row(step.states, first + t); });
            rows.take_queries(queries, count);
            threads.share(ceil_div(step.table->n_rows, frozen_rows::TILE_TOKENS), [&](int tile) {
                rows.tile(kernels, queries, count, tile * frozen_rows::TILE_TOKENS,
                          [&](int t) { return nth_row(step.out, first + t); });
            });
        }
    }

  private:
    const frozen_head_step & step;
    const int                n_states, batch;
    const code_queries       queries;
    const frozen_rows        rows;
};

// Chosen logits of one hidden state, after its graph has run.
template <> class operation<frozen_rows_step> {
  public:
    operation(const frozen_rows_step & step, scratch & memory)
        : out(step.node), index(*step.job->index), queries(index, step.map_kernels, 1, memory),
          rows(*index.residuals, step.head_kernels, 1, memory) {}

    const char * name() const { return "rows"; }

    void run(team & threads, const fv_kernels & kernels) const {
        queries.prepare(threads, kernels, 1, [&](int) { return row(out->src[0]); });
        rows.take_queries(queries, 1);

        // Codes are scanned a group at a time, and listed tokens tend to come in order.
        float      scans[FV_GROUP_TOKENS];
        int        scanned = -1;
        const auto scan_of = [&](int token) {
            if (const int group = token / FV_GROUP_TOKENS; group != scanned) {
                multiply_codes(kernels, index, queries.query(0), group * FV_GROUP_TOKENS, FV_GROUP_TOKENS, scans);
                scanned = group;
            }
            return scans[token % FV_GROUP_TOKENS];
        };
        const int count = int(out->ne[0]);
        threads.share(ceil_div(count, frozen_rows::TILE_TOKENS), [&](int task) {
            const int first = task * frozen_rows::TILE_TOKENS;
            rows.listed(kernels, queries, 0, row<int32_t>(out->src[1]) + first,
                        std::min(frozen_rows::TILE_TOKENS, count - first), scan_of, row(out) + first);
        });
    }

  private:
    const ggml_tensor *   out;
    const ggml_fv_index & index;
    const code_queries    queries;
    const frozen_rows     rows;
};

} // namespace fv
