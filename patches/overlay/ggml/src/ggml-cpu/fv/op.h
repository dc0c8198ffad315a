// What the operations have in common. Each is a struct whose constructor lays out its scratch memory,
// touching no data, and whose run() does one thread's part.
#pragma once

#include "ggml-fv.h"
#include "team.h"

#include <numeric>

static_assert(GGML_FV_STRIP_ROWS == FV_STRIP_ROWS && GGML_FV_GROUP_TOKENS == FV_GROUP_TOKENS &&
              GGML_FV_HALF_MULTIPLE == FV_HALF_MULTIPLE && GGML_FV_MAX_CODE_BITS == FV_MAX_CODE_BITS);
static_assert(int(GGML_FV_GELU) == FV_GELU && int(GGML_FV_SILU) == FV_SILU &&
              int(GGML_FV_SQUARED_RELU) == FV_SQUARED_RELU);

namespace fv {

template <class T = float> T * row(const ggml_tensor * tensor, int64_t index = 0) {
    return reinterpret_cast<T *>(static_cast<char *>(tensor->data) + index * tensor->nb[1]);
}

inline size_t float_stride(const ggml_tensor * tensor) {
    return tensor->nb[1] / sizeof(float);
}

// Rows [first, first + n_rows) of matrix . x, for `count` inputs.
template <int MOST_ROWS>
void multiply_halves(const fv_kernels & kernels, const uint16_t * matrix, int length, int first, int n_rows,
                     const float * x, size_t x_stride, int count, float * y, size_t y_stride) {
    int32_t index[MOST_ROWS];
    std::iota(index, index + MOST_ROWS, first);
    const fv_half_rows rows = {matrix, size_t(length), index, n_rows, length};
    for (int t = 0; t < count; t += FV_QUERIES) {
        const int n_queries = std::min(FV_QUERIES, count - t);
        float     products[MOST_ROWS][FV_QUERIES];
        kernels.half_dot(&rows, x + t * x_stride, x_stride, n_queries, products[0]);
        for (int q = 0; q < n_queries; ++q) {
            for (int r = 0; r < n_rows; ++r) {
                y[(t + q) * y_stride + first + r] = products[r][q];
            }
        }
    }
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

    // Every thread encodes so few inputs for itself, which saves a barrier.
    bool inputs_are_private() const { return n_tokens <= 2; }

    // Calls encode(t, owns_row). Only one thread owns each row.
    template <class F> void encode_inputs(team & threads, F encode) const {
        if (inputs_are_private()) {
            for (int t = 0; t < n_tokens; ++t) {
                encode(t, threads.thread == 0);
            }
        } else {
            share_tokens(threads, [&](int t) { encode(t, true); });
            threads.barrier();
        }
    }
};

} // namespace fv
