// Norms and rotates the query and key heads, and stores keys and values in llama.cpp's half-precision cache.
#pragma once

#include "op.h"

namespace fv {

struct rotate_store_op : op {
    enum { Q, K, V, Q_GAIN, K_GAIN, TURNS, K_CACHE, V_CACHE, K_CELLS, V_CELLS };

    const int head_size, n_queries, n_keys;
    const int n_heads; // of Q, K and V in turn
    float *   turned;

    rotate_store_op(const ggml_tensor * node, scratch & memory)
        : op(node), head_size(int(node->src[TURNS]->ne[0])), n_queries(int(node->src[Q]->ne[0]) / head_size),
          n_keys(int(node->src[K]->ne[0]) / head_size), n_heads(n_queries + 2 * n_keys),
          turned(memory.own<float>(head_size)) {}

    void run(team & threads, const fv_kernels & kernels) const {
        if (n_tokens == 1) {
            threads.last_tasks = n_heads;
            // Each thread takes about the rows that it has just computed.
            return threads.share_lightly(n_heads, [&](int head) { run_head(kernels, 0, head); });
        }
        share_tokens(threads, [&](int t) {
            for (int head = 0; head < n_heads; ++head) {
                run_head(kernels, t, head);
            }
        });
    }

  private:
    void run_head(const fv_kernels & kernels, int t, int head) const {
        const ggml_tensor * const * src = out->src;

        const auto turn = [&](const float * from, const ggml_tensor * gain, float * to) {
            if (gain) {
                kernels.rms_norm(from, row(gain), nullptr, params.eps, head_size, turned);
            }
            kernels.rotate(gain ? turned : from, row(src[TURNS], t), head_size, to);
        };
        const auto cell = [&](int cache, int cells) { return row<uint16_t>(src[cache], row<int64_t>(src[cells])[t]); };

        const int at = (head < n_queries ? head : (head - n_queries) % n_keys) * head_size;
        if (head < n_queries) {
            turn(row(src[Q], t) + at, src[Q_GAIN], row(out, t) + at);
        } else if (head < n_queries + n_keys) {
            turn(row(src[K], t) + at, src[K_GAIN], turned);
            kernels.to_half(turned, head_size, cell(K_CACHE, K_CELLS) + at);
        } else {
            kernels.to_half(row(src[V], t) + at, head_size, cell(V_CACHE, V_CELLS) + at);
        }
    }
};

} // namespace fv
