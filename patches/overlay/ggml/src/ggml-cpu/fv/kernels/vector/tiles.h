// Multiplies unpacked blocks by several inputs at once. A tile's sums of one group fill the registers.
#pragma once

#include "prefetcher.h"

namespace {

// One block of VECTORS times LANES rows, ready to multiply.
template <class Layout, int VECTORS> struct unpacked_block {
    u8v                     weights[Layout::STEPS][VECTORS]; // group by group
    typename Layout::scales scales[VECTORS];
};

// So many of a tile's vectors of rows, from `first`, and the inputs that x(t) gives.
template <class Layout, int ALL, int VECTORS, int INPUTS, class X> struct tile_part {
    using sums = typename Layout::dots::sums;

    const unpacked_block<Layout, ALL> & block;
    int                                 first;
    X                                   x;

    template <class F> static FV_INLINE void each_output(F use) {
        FV_UNROLL
        for (int i = 0; i < INPUTS * VECTORS; ++i) {
            use(i / VECTORS, i % VECTORS);
        }
    }

    FV_INLINE const typename Layout::scales & scales(int v) const { return block.scales[first + v]; }

    FV_INLINE void multiply_group(int group, sums (&partial)[INPUTS][VECTORS]) const {
        constexpr int UNROLLED = Layout::GROUP_STEPS < 16 ? Layout::GROUP_STEPS : 16;

        each_output([&](int t, int v) FV_LAMBDA { partial[t][v] = x(t).start(group); });
        FV_ROLLED
        for (int from = 0; from < Layout::GROUP_STEPS; from += UNROLLED) {
            FV_UNROLL
            for (int s = 0; s < UNROLLED; ++s) {
                const size_t step = size_t(Layout::step_of(group, 0)) + Layout::step_of(0, s) + from;

                u8v loaded[VECTORS];
                FV_UNROLL
                for (int v = 0; v < VECTORS; ++v) {
                    loaded[v] = block.weights[size_t(group) * Layout::GROUP_STEPS + from + s][first + v];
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

    // Adds the block's totals, which total(t, v) gives, and its minimums.
    template <class F> FV_INLINE void finish(f32v (*to)[ALL], F total) const {
        f32v held[INPUTS][VECTORS];
        each_output([&](int t, int v) FV_LAMBDA {
            held[t][v] = scales(v).add_total(to[t][first + v], total(t, v), splat(x(t).step));
        });
        FV_UNROLL
        for (int g = 0; g < Layout::MINIMUMS; ++g) {
            each_output([&](int t, int v) FV_LAMBDA {
                held[t][v] = scales(v).add_minimum(held[t][v], g, splat(x(t).sums[g]));
                keep_in_register(held[t][v]);
            });
        }
        each_output([&](int t, int v) FV_LAMBDA { to[t][first + v] = held[t][v]; });
    }

    FV_INLINE void add_only_group(f32v (*to)[ALL]) const {
        sums partial[INPUTS][VECTORS];
        multiply_group(0, partial);
        each_output([&](int t, int v) FV_LAMBDA {
            const f32v sum = scales(v).add_total(to[t][v], Layout::dots::total(partial[t][v]), splat(x(t).step));
            to[t][v]       = Layout::MINIMUMS ? scales(v).add_minimum(sum, 0, splat(x(t).sums[0])) : sum;
        });
    }

    // For few registers. `totals` is zero before and after.
    FV_INLINE void add_groups_in_memory(i32v (*totals)[ALL], f32v (*to)[ALL]) const {
        FV_ROLLED
        for (int g = 0; g < Layout::GROUPS; ++g) {
            sums partial[INPUTS][VECTORS];
            multiply_group(g, partial);
            each_output([&](int t, int v)
                            FV_LAMBDA { totals[t][v] = scales(v).add_group(totals[t][v], partial[t][v], g, x(t)); });
            forget_memory();
        }
        finish(to, [&](int t, int v) FV_LAMBDA { return totals[t][v] + x(t).start_total(); });
        each_output([&](int t, int v) FV_LAMBDA { totals[t][v] = i32v{}; });
    }

    FV_INLINE void add_groups_in_registers(f32v (*to)[ALL]) const {
        i32v totals[INPUTS][VECTORS];
        each_output([&](int t, int v) FV_LAMBDA { totals[t][v] = x(t).start_total(); });
        FV_ROLLED
        for (int g = 0; g < Layout::GROUPS; ++g) {
            sums partial[INPUTS][VECTORS];
            multiply_group(g, partial);
            each_output([&](int t, int v) FV_LAMBDA {
                totals[t][v] = scales(v).add_group(totals[t][v], partial[t][v], g, x(t));
                keep_in_register(totals[t][v]);
            });
        }
        finish(to, [&](int t, int v) FV_LAMBDA { return totals[t][v]; });
    }
};

// Adds some blocks to `sums`, for INPUTS inputs that lie `stride` bytes apart. `totals` starts as zeros.
template <class Layout, int VECTORS, int INPUTS>
FV_OUT_OF_LINE void multiply_tile(const unpacked_block<Layout, VECTORS> * block, int n_blocks, const uint8_t * inputs,
                                  size_t stride, i32v (*totals)[VECTORS], f32v (*sums)[VECTORS]) {
    using input = typename Layout::input;

    for (const auto * end = block + n_blocks; block < end; ++block, inputs += sizeof(input)) {
        const auto x = [=](int t)
                           FV_LAMBDA -> const input & { return *reinterpret_cast<const input *>(inputs + t * stride); };

        const tile_part<Layout, VECTORS, VECTORS, INPUTS, decltype(x)> whole = {*block, 0, x};
        if constexpr (Layout::GROUPS == 1) {
            whole.add_only_group(sums);
        } else if constexpr (WIDTH < FV_LINE) {
            whole.add_groups_in_memory(totals, sums);
        } else {
            constexpr int PART = (VECTORS + 1) / 2;
            FV_ROLLED
            for (int first = 0; first < VECTORS; first += PART) {
                tile_part<Layout, VECTORS, PART, INPUTS, decltype(x)>{*block, first, x}.add_groups_in_registers(sums);
                forget_memory();
            }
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
            to.weights[layout::place_by_groups(step)][v] = weights;
        });
    }

    template <int COUNT> static constexpr auto multiply = multiply_tile<layout, VECTORS, COUNT>;

    static FV_INLINE void write(const f32v (*sums)[VECTORS], int input, float * y) {
        std::memcpy(y, sums[input], sizeof *sums);
    }
};

} // namespace
