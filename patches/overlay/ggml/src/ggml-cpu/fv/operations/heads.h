// Takes each head from its matmul to attention or the cache, while it is in the first-level cache.
#pragma once

#include "op.h"

namespace fv {

template <> class operation<heads_step> {
  public:
    operation(const heads_step & step, scratch & memory) : chains(step.chains), n_tokens(tokens_of(chains[0])) {
        int64_t longest = 0;
        for (const heads_step::chain & each : chains) {
            longest = std::max(longest, each.x->ne[0]);
            n_heads += heads_of(each);
        }
        working = memory.own<float>(longest);
    }

    const char * name() const { return "heads"; }

    static int tokens_of(const heads_step::chain & of) {
        return int(of.has_heads ? of.x->ne[2] * of.x->ne[3] : of.x->ne[1]);
    }

    void run(team & threads, const fv_kernels & kernels) const {
        if (n_tokens == 1) {
            threads.last_tasks = n_heads;
            // Each thread takes about the rows that it has just computed.
            return run_heads(kernels, 0, threads.first_task(n_heads, threads.thread),
                             threads.first_task(n_heads, threads.thread + 1));
        }
        share_rows(threads, n_tokens, [&](int token) { run_heads(kernels, token, 0, n_heads); });
    }

  private:
    const std::vector<heads_step::chain> & chains;

    const int n_tokens;
    int       n_heads = 0; // of all the chains in turn
    float *   working;

    static int heads_of(const heads_step::chain & of) { return of.has_heads ? int(of.x->ne[1]) : 1; }

    void run_heads(const fv_kernels & kernels, int token, int first, int last) const {
        for (const heads_step::chain & each : chains) {
            for (int head = std::max(first, 0); head < std::min(last, heads_of(each)); ++head) {
                run_head(kernels, each, token, head);
            }
            first -= heads_of(each);
            last -= heads_of(each);
        }
    }

    void run_head(const fv_kernels & kernels, const heads_step::chain & chain, int token, int head) const {
        const int size = int(chain.x->ne[0]), position = token % int(chain.x->ne[2]),
                  outer = token / int(chain.x->ne[2]);

        const float * x = chain.has_heads ? row(chain.x, head, position, outer) : row(chain.x, token);
        float * const y = chain.cells ? working : row(chain.out, head, position, outer);
        if (chain.eps) {
            kernels.rms_norm(x, chain.norm_weight ? row(chain.norm_weight) : nullptr, nullptr, *chain.eps, size, y);
            x = y;
        }
        if (chain.rope) {
            const int  n_dims   = op_param<int32_t>(chain.rope, 1);
            const bool is_pairs = op_param<int32_t>(chain.rope, 2) == GGML_ROPE_TYPE_NORMAL;
            (is_pairs ? kernels.rope_pairs : kernels.rope_halves)(x, row(chain.rope, 0, position), n_dims, y);
            std::memmove(y + n_dims, x + n_dims, (size - n_dims) * sizeof(float));
            x = y;
        }
        if (chain.scale) {
            std::transform(x, x + size, y, [scale = *chain.scale](float value) { return value * scale; });
        }
        if (chain.cells) {
            const int64_t cell = row<int64_t>(chain.cells)[token];
            GGML_ASSERT(cell >= 0 && cell < chain.out->ne[1]);
            kernels.to_half(x, size, row<uint16_t>(chain.out, cell) + head * size);
        }
    }
};

} // namespace fv
