// RoPE from a table of each token's cosines and sines.
#pragma once

#include "op.h"

namespace fv {

struct rope_op {
    const ggml_tensor * out;
    const float *       table;

    void run(team & threads, const fv_kernels & kernels) const {
        const int  n_dims = op_param<int32_t>(out, 1), n_tokens = int(out->ne[2]);
        const auto rope = op_param<int32_t>(out, 2) == GGML_ROPE_TYPE_NORMAL ? kernels.rope_pairs : kernels.rope_halves;
        share_rows(threads, n_tokens * out->ne[3], [&](int i) {
            for (int head = 0; head < out->ne[1]; ++head) {
                const float * x = row(out->src[0], head, i % n_tokens, i / n_tokens);
                float *       y = row(out, head, i % n_tokens, i / n_tokens);
                rope(x, table + size_t(i % n_tokens) * n_dims, n_dims, y);
                std::memmove(y + n_dims, x + n_dims, (out->ne[0] - n_dims) * sizeof(float));
            }
        });
    }
};

// Norms and rotates the query and key heads, and stores keys and values in llama.cpp's half-precision cache.
struct rope_store_op : own_op {
    const int head_size, n_queries, n_keys;
    const int n_heads; // of Q, K and V in turn
    float *   rotated;

    rope_store_op(const ggml_tensor * node, scratch & memory)
        : own_op(node), head_size(int(node->src[GGML_FV_ROPE_TABLE]->ne[0])),
          n_queries(int(node->src[GGML_FV_Q]->ne[0]) / head_size), n_keys(int(node->src[GGML_FV_K]->ne[0]) / head_size),
          n_heads(n_queries + 2 * n_keys), rotated(memory.own<float>(head_size)) {}

    void run(team & threads, const fv_kernels & kernels) const {
        if (n_tokens == 1) {
            threads.last_tasks = n_heads;
            // Each thread takes about the rows that it has just computed.
            return threads.share_lightly(n_heads, [&](int head) { run_head(kernels, 0, head); });
        }
        share_rows(threads, n_tokens, [&](int t) {
            for (int head = 0; head < n_heads; ++head) {
                run_head(kernels, t, head);
            }
        });
    }

  private:
    void run_head(const fv_kernels & kernels, int t, int head) const {
        const ggml_tensor * const * src = out->src;

        const auto rope = [&](const float * from, const ggml_tensor * norm_weight, float * to) {
            if (norm_weight) {
                kernels.rms_norm(from, row(norm_weight), nullptr, params.eps, head_size, rotated);
            }
            kernels.rope_halves(norm_weight ? rotated : from, row(src[GGML_FV_ROPE_TABLE], t), head_size, to);
        };
        const auto cell = [&](int cache, int cells) { return row<uint16_t>(src[cache], row<int64_t>(src[cells])[t]); };

        const int at = (head < n_queries ? head : (head - n_queries) % n_keys) * head_size;
        if (head < n_queries) {
            rope(row(src[GGML_FV_Q], t) + at, src[GGML_FV_Q_NORM], row(out, t) + at);
        } else if (head < n_queries + n_keys) {
            rope(row(src[GGML_FV_K], t) + at, src[GGML_FV_K_NORM], rotated);
            kernels.to_half(rotated, head_size, cell(GGML_FV_K_CACHE, GGML_FV_K_CELLS) + at);
        } else {
            kernels.to_half(row(src[GGML_FV_V], t) + at, head_size, cell(GGML_FV_V_CACHE, GGML_FV_V_CELLS) + at);
        }
    }
};

} // namespace fv
