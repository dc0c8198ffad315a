// One token of a recurrent layer: its short convolution, and the gated delta rule.
#pragma once

#include "rows.h"

namespace {

void convolve(const float * const * columns, const float * weights, int n_taps, int n, float * y) {
    each_part(n, [&](auto part) FV_LAMBDA {
        f32v sums = {};
        for (int tap = 0; tap < n_taps; ++tap) {
            sums = multiply_add(part.get(columns[tap]), part.get(weights + tap * n), sums);
        }
        part.put(y, sums);
    });
}

// What FV_DELTA_ROWS rows of the state recall for the key. So many sums hide the latency of each.
FV_INLINE void recall(const float * state, const float * key, size_t size, float * recalled) {
    f32v sums[FV_DELTA_ROWS] = {};
    for (size_t i = 0; i < size; i += LANES) {
        const f32v k = load<f32v>(key + i);
        FV_UNROLL
        for (int r = 0; r < FV_DELTA_ROWS; ++r) {
            sums[r] = multiply_add(load<f32v>(state + r * size + i), k, sums[r]);
        }
    }
    FV_UNROLL
    for (int r = 0; r < FV_DELTA_ROWS; r += 4) {
        sum_each(sums[r], sums[r + 1], sums[r + 2], sums[r + 3], recalled + r);
    }
}

// Reads and writes four rows once, where ggml makes a pass each for the decay, the update and the output.
FV_INLINE void update(const fv_delta_token & token, size_t size, int first, const float * from, float * to, float * y) {
    f32v deltas[4], sums[4] = {};
    FV_UNROLL
    for (int r = 0; r < 4; ++r) {
        deltas[r] = splat(__builtin_fmaf(-token.decay, y[first + r], token.value[first + r]) * token.beta);
    }
    for (size_t i = 0; i < size; i += LANES) {
        const f32v k = load<f32v>(token.key + i), q = load<f32v>(token.query + i);
        FV_UNROLL
        for (int r = 0; r < 4; ++r) {
            const size_t at    = (first + r) * size + i;
            const f32v   state = multiply_add(deltas[r], k, load<f32v>(from + at) * token.decay);
            store(to + at, state);
            sums[r] = multiply_add(state, q, sums[r]);
        }
    }
    sum_each(sums[0] * token.scale, sums[1] * token.scale, sums[2] * token.scale, sums[3] * token.scale, y + first);
}

void delta_rule(const fv_delta_token * given, int n_rows, int size, const float * from, float * to, float * y) {
    const fv_delta_token token = *given;
    for (int r = 0; r < n_rows; r += FV_DELTA_ROWS) {
        recall(from + size_t(r) * size, token.key, size, y + r);
    }
    for (int r = 0; r < n_rows; r += 4) {
        update(token, size, r, from, to, y);
    }
}

} // namespace
