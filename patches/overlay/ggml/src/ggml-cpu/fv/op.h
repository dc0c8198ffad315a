// What the operations have in common. Each is a struct whose constructor lays out its scratch memory,
// touching no data, and whose run() does one thread's part.
#pragma once

#include "ggml-fv.h"
#include "team.h"

static_assert(GGML_FV_STRIP_ROWS == FV_STRIP_ROWS && GGML_FV_GROUP_TOKENS == FV_GROUP_TOKENS &&
              GGML_FV_HALF_MULTIPLE == FV_HALF_MULTIPLE && GGML_FV_MAX_CODE_BITS == FV_MAX_CODE_BITS);

namespace fv {

template <class T = float> T * row(const ggml_tensor * tensor, int64_t index = 0) {
    return reinterpret_cast<T *>(static_cast<char *>(tensor->data) + index * tensor->nb[1]);
}

inline size_t float_stride(const ggml_tensor * tensor) {
    return tensor->nb[1] / sizeof(float);
}

struct op {
    const ggml_tensor *  out;
    const ggml_fv_params params;
    const int            n_tokens;

    explicit op(const ggml_tensor * node) : out(node), params(ggml_fv_get_params(node)), n_tokens(int(node->ne[1])) {}

    template <class F> void share_tokens(team & threads, F run) const {
        const int per_task = std::clamp(n_tokens / threads.size, 1, 8);
        threads.share(ceil_div(n_tokens, per_task), [&](int task) {
            for (int t = task * per_task; t < std::min(n_tokens, (task + 1) * per_task); ++t) {
                run(t);
            }
        });
    }
};

} // namespace fv
