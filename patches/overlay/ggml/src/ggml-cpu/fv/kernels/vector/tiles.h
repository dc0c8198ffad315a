// Multiplies unpacked blocks by several inputs at once. A tile's sums of one group fill the registers.
#pragma once

#include "prefetcher.h"

namespace {

// One block of VECTORS times LANES rows, ready to multiply.
template <class Layout, int VECTORS> struct unpacked_block {
    u8v                     weights[Layout::STEPS][VECTORS];
    typename Layout::scales scales[VECTORS];
};

template <class Layout, int VECTORS, int INPUTS, class X>
FV_INLINE void multiply_group(const u8v (*weights)[VECTORS], X x, int group,
                              typename Layout::dots::sums (&partial)[INPUTS][VECTORS]) {
    constexpr int UNROLLED = Layout::GROUP_STEPS < 16 ? Layout::GROUP_STEPS : 16;

    FV_UNROLL
    for (int i = 0; i < INPUTS * VECTORS; ++i) {
        partial[i / VECTORS][i % VECTORS] = x(i / VECTORS).start(group);
    }
    FV_ROLLED
    for (int first = 0; first < Layout::GROUP_STEPS; first += UNROLLED) {
        FV_UNROLL
        for (int s = 0; s < UNROLLED; ++s) {
            const size_t step = size_t(Layout::step_of(group, 0)) + Layout::step_of(0, s) + first;

            u8v loaded[VECTORS];
            FV_UNROLL
            for (int v = 0; v < VECTORS; ++v) {
                loaded[v] = weights[step][v];
                keep_in_register(loaded[v]);
            }
            FV_UNROLL
            for (int t = 0; t < INPUTS; ++t) {
                const auto values = x(t).at_step(step);
                FV_UNROLL
                for (int v = 0; v < VECTORS; ++v) {
                    Layout::dots::add(partial[t][v], loaded[v], values);
                }
            }
        }
    }
}

// Adds some blocks to `sums`, for INPUTS inputs that lie `stride` bytes apart. `totals` is zero before and after.
template <class Layout, int VECTORS, int INPUTS>
FV_OUT_OF_LINE void multiply_tile(const unpacked_block<Layout, VECTORS> * block, int n_blocks, const uint8_t * inputs,
                                  size_t stride, i32v (*totals)[VECTORS], f32v (*sums)[VECTORS]) {
    using input = typename Layout::input;

    const auto each_output = [](auto use) FV_LAMBDA {
        FV_UNROLL
        for (int i = 0; i < INPUTS * VECTORS; ++i) {
            use(i / VECTORS, i % VECTORS);
        }
    };
    for (const auto * end = block + n_blocks; block < end; ++block, inputs += sizeof(input)) {
        const auto x = [&](int t)
                           FV_LAMBDA -> const input & { return *reinterpret_cast<const input *>(inputs + t * stride); };

        typename Layout::dots::sums partial[INPUTS][VECTORS];
        if constexpr (Layout::GROUPS == 1) {
            multiply_group<Layout>(block->weights, x, 0, partial);
            each_output([&](int t, int v) FV_LAMBDA {
                const f32v sum =
                    block->scales[v].add_total(sums[t][v], Layout::dots::total(partial[t][v]), splat(x(t).step));
                sums[t][v] = Layout::MINIMUMS ? block->scales[v].add_minimum(sum, 0, splat(x(t).sums[0])) : sum;
            });
        } else {
            FV_ROLLED
            for (int g = 0; g < Layout::GROUPS; ++g) {
                multiply_group<Layout>(block->weights, x, g, partial);
                each_output([&](int t, int v) FV_LAMBDA {
                    totals[t][v] = block->scales[v].add_group(totals[t][v], partial[t][v], g, x(t));
                });
                forget_memory();
            }
            f32v held[INPUTS][VECTORS];
            each_output([&](int t, int v) FV_LAMBDA {
                held[t][v] =
                    block->scales[v].add_total(sums[t][v], totals[t][v] + x(t).start_total(), splat(x(t).step));
            });
            FV_UNROLL
            for (int g = 0; g < Layout::MINIMUMS; ++g) {
                each_output([&](int t, int v) FV_LAMBDA {
                    held[t][v] = block->scales[v].add_minimum(held[t][v], g, splat(x(t).sums[g]));
                    keep_in_register(held[t][v]);
                });
            }
            each_output([&](int t, int v) FV_LAMBDA {
                sums[t][v]   = held[t][v];
                totals[t][v] = i32v{};
            });
        }
        forget_memory();
    }
}

// What a panel asks of a kind of tile.
template <class Format, int VECTORS> struct group_tile {
    using layout   = layout_of<Format>;
    using unpacked = unpacked_block<layout, VECTORS>;

    static constexpr int INPUTS = TILE_INPUTS;

    static FV_INLINE void unpack(block_rows rows, prefetcher<Format> ahead, unpacked & to, int v) {
        unpack_block<Format>(rows, to.scales[v], [&](int step, u8v weights) FV_LAMBDA {
            ahead.at_step(step, weights);
            to.weights[step][v] = weights;
        });
    }

    template <int COUNT> static constexpr auto multiply = multiply_tile<layout, VECTORS, COUNT>;

    static FV_INLINE void write(const f32v (*sums)[VECTORS], int input, float * y) {
        std::memcpy(y, sums[input], sizeof *sums);
    }
};

} // namespace
