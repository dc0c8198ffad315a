// Both ends of a frozen vocabulary: tokens to codes, and codes to logits.
#pragma once

#include "op.h"

namespace fv {

struct expand_codes_op : own_op {
    explicit expand_codes_op(const ggml_tensor * node) : own_op(node) {}

    void run(team & threads, const fv_kernels &) const {
        const ggml_tensor * codes  = out->src[0];
        const int32_t *     tokens = row<int32_t>(out->src[1]);
        share_rows(threads, n_tokens, [&](int t) {
            GGML_ASSERT(tokens[t] >= 0 && tokens[t] < codes->ne[1]);
            fv_expand_code(row<uint8_t>(codes), int(codes->ne[0]), tokens[t], row(out, t));
        });
    }
};

struct logits_op : own_op {
    static constexpr int BATCH = 16; // queries prepared at a time, and so served by one read of the table

    const ggml_tensor *codes, *prior;
    const int          code_bytes;
    const int          n_groups;
    const int          task_groups; // a batch takes small tasks, to keep the codes in the first-level cache
    fv_code_query *    queries;

    logits_op(const ggml_tensor * node, scratch & memory)
        : own_op(node), codes(node->src[0]), prior(node->src[2]), code_bytes(int(codes->nb[1])),
          n_groups(int(codes->ne[1]) / FV_GROUP_TOKENS), task_groups(n_tokens == 1 ? 32 : 4),
          queries(memory.own<fv_code_query>(std::min(n_tokens, BATCH))) {}

    void run(team & threads, const fv_kernels & kernels) const {
        for (int first = 0; first < n_tokens; first += BATCH) {
            if (first > 0) {
                threads.barrier();
            }
            const int count = std::min(BATCH, n_tokens - first);
            for (int t = 0; t < count; ++t) {
                fv_prepare_code_query(row(out->src[1], first + t), code_bytes * 8, params.scales[1], queries + t);
            }
            threads.share(ceil_div(n_groups, task_groups), [&](int task) {
                for (int t = 0; t < count; ++t) {
                    score(kernels, task * task_groups * FV_GROUP_TOKENS, queries[t], row(out, first + t));
                }
            });
        }
    }

  private:
    void score(const fv_kernels & kernels, int token, const fv_code_query & query, float * logits) const {
        const auto score_groups = [&](int from, int groups, float * to) {
            kernels.code_logits(row<uint8_t>(codes, from), groups, code_bytes, &query,
                                prior ? row<int16_t>(prior) + from : nullptr, params.scales[0], to);
        };
        const int count = std::min(task_groups * FV_GROUP_TOKENS, int(out->ne[0]) - token);
        const int whole = count / FV_GROUP_TOKENS * FV_GROUP_TOKENS;
        score_groups(token, whole / FV_GROUP_TOKENS, logits + token);
        if (whole < count) {
            float padded[FV_GROUP_TOKENS];
            score_groups(token + whole, 1, padded);
            std::copy_n(padded, count - whole, logits + token + whole);
        }
    }
};

} // namespace fv
