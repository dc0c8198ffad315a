// The two operations of a DeltaNet layer. Each can read and write its states where they are cached.
#pragma once

#include "op.h"

#include <cmath>

namespace fv {

template <> class operation<conv_step> {
  public:
    operation(const conv_step & step, scratch & memory)
        : out(step.node), joined(out->src[0]), store(step.store), n_taps(int(out->src[1]->ne[0])),
          weights(memory.own<float>(n_taps * TASK_CHANNELS)), copies(memory.own<float>(n_taps * TASK_CHANNELS)),
          window(memory.own<const float *>(n_taps)) {}

    const char * name() const { return store ? "conv_in_place" : "conv"; }

    void run(team & threads, const fv_kernels & kernels) const {
        const int n_parts = ceil_div(out->ne[0], TASK_CHANNELS);
        threads.share(n_parts * int(out->ne[2]), [&](int task) {
            const int first = task % n_parts * TASK_CHANNELS;
            convolve(kernels, task / n_parts, first, std::min(TASK_CHANNELS, int(out->ne[0]) - first));
        });
    }

  private:
    static constexpr int TASK_CHANNELS = 256;
    static constexpr int TOKENS_AHEAD  = 4;

    const ggml_tensor *out, *joined, *store;
    const int          n_taps;

    float *        weights;
    float *        copies;
    const float ** window;

    // One column of a [columns, channels, sequences] tensor. It is copied to `to` unless its channels are neighbours.
    static const float * column(const ggml_tensor * from, int index, int sequence, int first, int n, float * to) {
        const char * at = row<char>(from, first, sequence) + index * from->nb[0];
        if (from->nb[1] == sizeof(float)) {
            fetch(at, n * sizeof(float), TOKENS_AHEAD * from->nb[0]);
            return reinterpret_cast<const float *>(at);
        }
        for (int i = 0; i < n; ++i) {
            std::memcpy(to + i, at + i * from->nb[1], sizeof(float));
        }
        return to;
    }

    void convolve(const fv_kernels & kernels, int sequence, int first, int n) const {
        const int n_past = n_taps - 1;
        for (int i = 0; i < n; ++i) {
            for (int tap = 0; tap < n_taps; ++tap) {
                weights[tap * n + i] = row(out->src[1], first + i)[tap];
            }
        }
        std::fill_n(window, n_taps, nullptr);
        for (int c = 0; c < joined->ne[0]; ++c) {
            const bool is_token = c >= n_past;
            std::copy(window + 1, window + n_taps, window);
            window[n_past] = column(store ? joined->src[is_token] : joined, store && is_token ? c - n_past : c,
                                    sequence, first, n, copies + c % n_taps * TASK_CHANNELS);
            if (is_token) {
                kernels.convolve(window, weights, n_taps, n, row(out, c - n_past, sequence) + first);
            }
        }
        for (int tap = 0; store && tap < n_past; ++tap) {
            float * history = row(store, sequence) + first * n_past + tap;
            for (int i = 0; i < n; ++i) {
                history[i * n_past] = window[tap + 1][i];
            }
        }
    }
};

// The rows of a head's state do not affect each other, so a task takes a few through all the tokens.
template <> class operation<delta_net_step> {
  public:
    operation(const delta_net_step & step, scratch & memory)
        : out(step.node), v(out->src[2]), gather(step.gather), store(step.store), size(int(v->ne[0])),
          n_heads(int(v->ne[1])), n_tokens(int(v->ne[2])), n_slots(op_param<int32_t>(out, 0)),
          task_rows(size % MOST_ROWS == 0 ? MOST_ROWS : FV_HALF_MULTIPLE),
          working(memory.own<float>(task_rows * size)) {}

    const char * name() const { return store ? "delta_in_place" : "delta"; }

    void run(team & threads, const fv_kernels & kernels) const {
        const int n_parts = size / task_rows;
        threads.share(n_parts * n_heads * int(v->ne[3]), [&](int task) {
            run_rows(kernels, task / n_parts / n_heads, task / n_parts % n_heads, task % n_parts * task_rows);
        });
    }

  private:
    static constexpr int MOST_ROWS    = 32; // they stay in the first-level cache
    static constexpr int TOKENS_AHEAD = 2;

    const ggml_tensor *out, *v, *gather, *store;
    const int          size, n_heads, n_tokens;
    const int          n_slots; // slot i keeps the state of i tokens before the last
    const int          task_rows;

    float * working;

    const float * old_states(int sequence) const {
        return gather ? row(gather->src[0], nth_id(gather->src[1], sequence)) : row(out->src[5], 0, 0, sequence);
    }

    float * new_states(int sequence, int slot) const {
        return store ? row(store, sequence, slot)
                     : row(out) + ggml_nelements(v) + (slot * v->ne[3] + sequence) * n_heads * size * size;
    }

    void run_rows(const fv_kernels & kernels, int sequence, int head, int first) const {
        const size_t  at = (size_t(head) * size + first) * size, n_bytes = size_t(task_rows) * size * sizeof(float);
        const float * state = old_states(sequence) + at;
        fetch(state, n_bytes, n_bytes);

        for (int t = 0; t < n_tokens; ++t) {
            // Queries and keys may be shared by several heads or sequences.
            const auto of_token = [&](int source, int offset, int n) {
                const ggml_tensor * from = out->src[source];
                const float * values = row(from, head % from->ne[1], t, sequence / (v->ne[3] / from->ne[3])) + offset;
                fetch(values, t + TOKENS_AHEAD < n_tokens ? n * sizeof(float) : 0, TOKENS_AHEAD * from->nb[2]);
                return values;
            };
            const fv_delta_token token = {of_token(0, 0, size),
                                          of_token(1, 0, size),
                                          of_token(2, first, task_rows),
                                          std::exp(*row(out->src[3], head, t, sequence)),
                                          *row(out->src[4], head, t, sequence),
                                          1 / std::sqrt(float(size))};

            const int slot = n_tokens - 1 - t;
            float *   next = slot < n_slots ? new_states(sequence, slot) + at : working;
            float *   y    = row(out) + ((size_t(sequence) * n_tokens + t) * n_heads + head) * size + first;
            kernels.delta_rule(&token, task_rows, size, state, next, y);
            state = next;
        }
    }
};

} // namespace fv
