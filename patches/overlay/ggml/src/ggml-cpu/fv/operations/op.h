// What the operations have in common. Each kind of step has a struct whose constructor lays out its scratch memory,
// touching no data, and whose run() does one thread's part.
#pragma once

#include "../threads/scratch.h"
#include "../threads/team.h"
#include "steps.h"

#include <cstring>
#include <numeric>

static_assert(GGML_FV_STRIP_ROWS == FV_STRIP_ROWS && GGML_FV_GROUP_TOKENS == FV_GROUP_TOKENS &&
              GGML_FV_HALF_MULTIPLE == FV_HALF_MULTIPLE && GGML_FV_MAX_CODE_BITS == FV_MAX_CODE_BITS &&
              GGML_FV_MOST_DEPTH == FV_MOST_DEPTH);

namespace fv {

template <class T = float> T * row(const ggml_tensor * tensor, int64_t i1 = 0, int64_t i2 = 0, int64_t i3 = 0) {
    const size_t offset = i1 * tensor->nb[1] + i2 * tensor->nb[2] + i3 * tensor->nb[3];
    return reinterpret_cast<T *>(static_cast<char *>(tensor->data) + offset);
}

// Rows are counted through all the outer dimensions.
inline float * nth_row(const ggml_tensor * tensor, int index) {
    const int n1 = int(tensor->ne[1]), n2 = int(tensor->ne[2]);
    return index < n1 ? row(tensor, index) : row(tensor, index % n1, index / n1 % n2, index / n1 / n2);
}

// The same for a tensor of ids, each of which gives a row.
inline int32_t nth_id(const ggml_tensor * ids, int index) {
    const int n0 = int(ids->ne[0]), n1 = int(ids->ne[1]);
    return *reinterpret_cast<int32_t *>(row<char>(ids, index / n0 % n1, index / n0 / n1) + index % n0 * ids->nb[0]);
}

inline size_t float_stride(const ggml_tensor * tensor) {
    return tensor->nb[1] / sizeof(float);
}

template <class T> T op_param(const ggml_tensor * node, int index) {
    T value;
    std::memcpy(&value, node->op_params + index, sizeof value);
    return value;
}

template <class F> void share_rows(team & threads, int64_t n_rows, F run) {
    const int per_task = int(std::clamp<int64_t>(n_rows / threads.size, 1, 8));
    threads.share(ceil_div(n_rows, per_task), [&](int task) {
        for (int i = task * per_task; i < std::min<int64_t>(n_rows, (task + 1) * per_task); ++i) {
            run(i);
        }
    });
}

// Specialised for each kind of step.
template <class Step> class operation;

} // namespace fv
