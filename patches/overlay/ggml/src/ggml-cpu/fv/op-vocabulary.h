// Both ends of a frozen vocabulary: tokens to codes, the two maps, and logits.
#pragma once

#include "op.h"

namespace fv {

struct expand_codes_op : op {
    expand_codes_op(const ggml_tensor * node, scratch &) : op(node) {}

    void run(team & threads, const fv_kernels &) const {
        const ggml_tensor * codes  = out->src[0];
        const int32_t *     tokens = row<int32_t>(out->src[1]);
        share_tokens(threads, [&](int t) {
            GGML_ASSERT(tokens[t] >= 0 && tokens[t] < codes->ne[1]);
            fv_expand_code(row<uint8_t>(codes), int(codes->ne[0]), tokens[t], row(out, t));
        });
    }
};

// ggml's own product rounds differently for different batch sizes, and arm C's int8 steps amplify that.
struct map_op : op {
    static constexpr int TASK_ROWS = 64;

    map_op(const ggml_tensor * node, scratch &) : op(node) {}

    void run(team & threads, const fv_kernels & kernels) const {
        const ggml_tensor *matrix = out->src[0], *x = out->src[1];
        const int          n_rows = int(matrix->ne[1]), length = int(matrix->ne[0]);
        threads.share(ceil_div(n_rows, TASK_ROWS), [&](int task) {
            const int first = task * TASK_ROWS;
            multiply_halves<TASK_ROWS>(kernels, row<uint16_t>(matrix), length, first,
                                       std::min(TASK_ROWS, n_rows - first), row(x), float_stride(x), n_tokens, row(out),
                                       float_stride(out));
        });
    }
};

struct logits_op : op {
    static constexpr int BATCH = 16; // queries prepared at a time, and so served by one read of the table

    const ggml_tensor *codes, *prior;
    const int          code_bytes;
    const int          n_groups;
    const int          task_groups; // a batch takes small tasks, to keep the codes in the first-level cache
    fv_code_query *    queries;

    logits_op(const ggml_tensor * node, scratch & memory)
        : op(node), codes(node->src[0]), prior(node->src[2]), code_bytes(int(codes->nb[1])),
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
