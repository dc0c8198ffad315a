// Both ends of the vocabulary of arms B and C: tokens to codes, and codes to logits.
#pragma once

#include "op.h"

#include <functional>

namespace fv {

template <> class operation<expand_codes_step> {
  public:
    operation(const expand_codes_step & step, scratch &) : step(step) {}

    const char * name() const { return "codes"; }

    void run(team & threads, const fv_kernels &) const {
        const ggml_tensor * codes = step.vocabulary->codes;
        share_rows(threads, ggml_nrows(step.out), [&](int t) {
            const int32_t token = nth_id(step.tokens, t);
            GGML_ASSERT(token >= 0 && token < codes->ne[1]);
            fv_expand_code(row<uint8_t>(codes), int(codes->ne[0]), token, step.vocabulary->row_scale,
                           nth_row(step.out, t));
        });
    }

  private:
    const expand_codes_step & step;
};

template <> class operation<code_logits_step> {
  public:
    operation(const code_logits_step & step, scratch & memory)
        : step(step), vocabulary(*step.vocabulary), n_tokens(int(ggml_nrows(step.out))),
          code_bytes(int(vocabulary.codes->nb[1])), task_tokens((n_tokens == 1 ? 32 : 4) * FV_GROUP_TOKENS),
          queries(memory.own<fv_code_query>(std::min(n_tokens, BATCH))) {}

    const char * name() const { return "logits"; }

    void run(team & threads, const fv_kernels & kernels) const {
        for (int first = 0; first < n_tokens; first += BATCH) {
            if (first > 0) {
                threads.barrier();
            }
            const int count = std::min(BATCH, n_tokens - first);
            for (int t = 0; t < count; ++t) {
                fv_prepare_code_query(nth_row(step.queries, first + t), code_bytes * 8, vocabulary.prior_offset,
                                      queries + t);
            }
            threads.share(ceil_div(step.out->ne[0], task_tokens), [&](int task) {
                for (int t = 0; t < count; ++t) {
                    score(kernels, task * task_tokens, queries[t], nth_row(step.out, first + t));
                }
            });
        }
    }

  private:
    static constexpr int BATCH = 16; // queries prepared at a time, and so served by one read of the table

    const code_logits_step & step;
    const ggml_fv_codes &    vocabulary;

    const int n_tokens, code_bytes;
    const int task_tokens; // a batch takes small tasks, to keep the codes in the first-level cache

    fv_code_query * queries;

    void score(const fv_kernels & kernels, int token, const fv_code_query & query, float * logits) const {
        const bool has_short_prior = vocabulary.prior->type == GGML_TYPE_I16;

        const auto score_groups = [&](int from, int groups, float * to) {
            kernels.code_logits(row<uint8_t>(vocabulary.codes, from), groups, code_bytes, &query,
                                has_short_prior ? row<int16_t>(vocabulary.prior) + from : nullptr,
                                vocabulary.prior_step, to);
        };
        const int count = std::min(task_tokens, int(step.out->ne[0]) - token);
        const int whole = count / FV_GROUP_TOKENS * FV_GROUP_TOKENS;
        score_groups(token, whole / FV_GROUP_TOKENS, logits + token);
        if (whole < count) {
            float padded[FV_GROUP_TOKENS];
            score_groups(token + whole, 1, padded);
            std::copy_n(padded, count - whole, logits + token + whole);
        }
        if (!has_short_prior) {
            std::transform(logits + token, logits + token + count, row(vocabulary.prior) + token, logits + token,
                           std::plus<float>());
        }
    }
};

} // namespace fv
