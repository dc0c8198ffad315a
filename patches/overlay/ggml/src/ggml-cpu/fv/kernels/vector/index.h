// A code index's work on every token after the scan. It must cost far less than the scan's 64 bytes a token.
#pragma once

#include "../isa/chosen.h"

namespace {

void index_estimates(const fv_estimate_terms * given, int n, float * values, float * keys) {
    const fv_estimate_terms terms = *given;
    for (int i = 0; i < n; i += LANES) {
        const f32v spread = load_halves(terms.spread + i);
        const f32v middle =
            load<f32v>(values + i) * load_halves(terms.scale + i) + (load<f32v>(terms.prior + i) + terms.offset);
        store(values + i, middle + spread * terms.lift);
        store(keys + i, middle + spread * terms.reach);
    }
}

// Each lane gathers 32 comparisons into a mask of its own, so that only the tokens found cost a branch.
int index_select(const float * keys, int first, int n, float low, float high, int32_t * tokens) {
    int count = 0;
    for (int block = first; block < first + n; block += 32 * LANES) {
        const int left  = (first + n - block) / LANES;
        u32v      masks = {};
        for (int vector = (left < 32 ? left : 32) - 1; vector >= 0; --vector) {
            const f32v key = load<f32v>(keys + block + vector * LANES);
            prefetch_ahead(keys + block + vector * LANES);
            masks = masks + masks - u32v((key >= low) & (key < high));
        }
        for (int lane = 0; lane < LANES; ++lane) {
            for (uint32_t mask = masks[lane]; mask; mask &= mask - 1) {
                tokens[count++] = block + __builtin_ctz(mask) * LANES + lane;
            }
        }
    }
    return count;
}

} // namespace
