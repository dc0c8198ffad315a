// Fetches the rows that a matmul of blocks will read next.
#pragma once

#include "layout.h"

namespace {

// A panel's rows are read side by side, so its blocks fetch the next panel in that one's own order, a share each.
// A burst of prefetches would stall the core, so a share is spread over the block's steps.
template <class Format> struct prefetcher {
    static constexpr int LEAD  = 4096; // so that the last share has arrived when the panel's first block is read
    static constexpr int LINES = (LANES * Format::FORMAT.block_bytes + FV_LINE - 1) / FV_LINE;
    static constexpr int STEPS = layout_of<Format>::STEPS;

    // Asking for each line twice reads long blocks a tenth faster on a Zen 5, as if a busy core dropped some requests.
    static constexpr bool ASKS_TWICE = WIDTH == FV_LINE && Format::FORMAT.block_bytes > 128;

    uintptr_t share;
    size_t    n_asked = 0;

    FV_INLINE prefetcher(const uint8_t * panel, size_t panel_bytes, size_t n_shares_before)
        : share(reinterpret_cast<uintptr_t>(panel) + panel_bytes + LEAD +
                n_shares_before * LANES * Format::FORMAT.block_bytes) {}

    // Steps may come in any order, but the lines are asked for in theirs.
    FV_INLINE void at_step(int step, u8v weights) {
        FV_UNROLL
        for (int i = 0; i < (LINES + STEPS - 1) / STEPS; ++i) {
            if (step * LINES / STEPS + i < (step + 1) * LINES / STEPS) {
                wait_for(weights, share);
                const size_t at = n_asked++ * FV_LINE;
                prefetch(reinterpret_cast<const void *>(share), at);
                if constexpr (ASKS_TWICE) {
                    prefetch(reinterpret_cast<const void *>(share), at + FV_PREFETCH_BYTES);
                }
            }
        }
    }
};

} // namespace
