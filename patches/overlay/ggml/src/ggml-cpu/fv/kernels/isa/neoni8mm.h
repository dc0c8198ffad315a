// NEON with the int8 matrix instruction, which does the work of two dot products for a pair of inputs.
#pragma once

#include "arm-dot.h"

#define FV_DOTS_IN_PAIRS

namespace {

constexpr int FEATURES = FV_CPU_NEON | FV_CPU_DOTPROD | FV_CPU_I8MM;

// The first halves of both, or the second halves.
template <class V> FV_INLINE V pair_halves(V a, V b, int half) {
    return V(half ? vzip2q_u64(uint64x2_t(a), uint64x2_t(b)) : vzip1q_u64(uint64x2_t(a), uint64x2_t(b)));
}

// Each half of `values` times each half of `weights`, in that order.
FV_INLINE void dot_pairs(accumulator & sums, u8v weights, u8v values) {
    sums = i32v(vmmlaq_s32(int32x4_t(sums), int8x16_t(values), int8x16_t(weights)));
}

// Turns four rows into their first eight bytes, two rows to a vector, and then their last eight.
FV_INLINE void pair_rows(u8v (&rows)[4]) {
    const u8v given[4] = {rows[0], rows[1], rows[2], rows[3]};
    FV_UNROLL
    for (int i = 0; i < 4; ++i) {
        rows[i] = pair_halves(given[i % 2 * 2], given[i % 2 * 2 + 1], i / 2);
    }
}

} // namespace
