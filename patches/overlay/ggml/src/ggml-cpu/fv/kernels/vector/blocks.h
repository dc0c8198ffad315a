// The matmul of every block format. A few inputs are multiplied as the blocks unpack, since they wait on memory.
// More inputs share one unpacking, and are multiplied in register tiles.
#pragma once

#include "layout.h"

namespace {

constexpr int PANEL_BYTES = 256 * 1024; // of scratch memory, for unpacked blocks and their sums

// A panel's rows are read side by side, so its blocks fetch the next panel in that one's own order, a share each.
// A burst of prefetches would stall the core, so a share is spread over the block's steps.
template <class Format> struct prefetcher {
    static constexpr int LEAD  = 4096; // so that the last share has arrived when the panel's first block is read
    static constexpr int LINES = (LANES * Format::FORMAT.block_bytes + FV_LINE - 1) / FV_LINE;
    static constexpr int STEPS = layout_of<Format>::STEPS;

    uintptr_t share;

    FV_INLINE prefetcher(const uint8_t * panel, size_t panel_bytes, int n_shares_before)
        : share(reinterpret_cast<uintptr_t>(panel) + panel_bytes + LEAD +
                size_t(n_shares_before) * LANES * Format::FORMAT.block_bytes) {}

    // Steps may come in any order, but the lines are asked for in theirs.
    FV_INLINE void at_step(int step, u8v weights) {
        FV_UNROLL
        for (int i = 0; i < (LINES + STEPS - 1) / STEPS; ++i) {
            if (step * LINES / STEPS + i < (step + 1) * LINES / STEPS) {
                wait_for(weights, share);
                prefetch(reinterpret_cast<const void *>(share), 0);
                share += FV_LINE;
            }
        }
    }
};

// One block's sums for one input. Nothing here is zeroed as a whole, which would keep it out of registers.
template <class Layout, int UNIFORM_STEPS, bool IS_ALONE> class block_sums {
    using dots = typename Layout::dots;
    using sums = typename dots::sums;

    // Untransposed weights share each load of the input four ways, and have a chain of sums for each of the four.
    // Once those are transposed, a chain holds every fourth step.
    static constexpr int CHAINS = UNIFORM_STEPS ? 4 : Layout::GROUP_STEPS > 8 && IS_ALONE ? dots::CHAINS : 1;

    static_assert(UNIFORM_STEPS ? Layout::MULTIPLIERS == 1 : !Layout::SCALES_INPUT);

  public:
    i32v total;

    FV_INLINE void add(int step, u8v weights, const typename Layout::scales & scales,
                       const typename Layout::input & x) {
        if constexpr (UNIFORM_STEPS > 0) {
            add_folded(step, weights, scales, x);
        } else {
            add_transposed(step, weights, scales, x);
        }
    }

  private:
    sums chains[UNIFORM_STEPS ? 1 : Layout::GROUPS][CHAINS];

    FV_INLINE void add_transposed(int step, u8v weights, const typename Layout::scales & scales,
                                  const typename Layout::input & x) {
        const int group = step / Layout::GROUP_STEPS, place = step % Layout::GROUP_STEPS;
        auto &    own = chains[group];
        if (place == 0) {
            own[0]          = dots::start(0);
            own[CHAINS - 1] = x.start(group);
        }
        dots::add(own[(step + step / 4) % CHAINS], weights, x.at_step(step));
        if (place == Layout::GROUP_STEPS - 1) {
            total = scales.add_group(total, CHAINS == 1 ? own[0] : own[0] + own[CHAINS - 1], group, x);
        }
    }

    FV_INLINE void add_folded(int step, u8v weights, const typename Layout::scales & scales,
                              const typename Layout::input & x) {
        auto & own = chains[0];
        if (step == 0) {
            own[0] = own[1] = own[2] = own[3] = dots::start(0);
        }
        dots::add(own[step % 4], weights, step < UNIFORM_STEPS ? x.at_four_steps(step / 4 * 4) : x.at_step(step));
        if (step == UNIFORM_STEPS - 1) {
            u8v quads[4] = {u8v(own[0]), u8v(own[1]), u8v(own[2]), u8v(own[3])};
            transpose_quads(quads);
            FV_UNROLL
            for (int i = 0; i < 4; ++i) {
                own[i] = sums(quads[i]);
            }
        }
        if (step < Layout::STEPS - 1) {
            return;
        }
        FV_UNROLL
        for (int group = 0; group < Layout::GROUPS; ++group) {
            sums joined = x.start(group);
            FV_UNROLL
            for (int i = 0; i < 4 / Layout::GROUPS; ++i) {
                joined += own[4 / Layout::GROUPS * group + i];
            }
            total = scales.add_group(total, joined, group, x);
        }
    }
};

template <class Format, int INPUTS> FV_OUT_OF_LINE void multiply_directly(const fv_matmul_task task) {
    using layout = layout_of<Format>;
    using input  = typename layout::input;

    // Transposing the sums costs as much for each input as a short block's weights do for all.
    constexpr int UNIFORM_STEPS = layout::COLS > 32 || INPUTS == 1 ? plan_of<Format>::UNIFORM_STEPS : 0;

    const auto each_input = [](auto use) FV_LAMBDA {
        FV_UNROLL
        for (int t = 0; t < INPUTS; ++t) {
            use(t);
        }
    };
    for (int r = 0; r < task.n_rows; r += LANES) {
        const uint8_t * rows = task.rows + r * task.row_stride;

        f32v y[INPUTS] = {};
        for (int b = 0; b < task.n_cols / layout::COLS; ++b) {
            const auto x = [&](int t) FV_LAMBDA -> const input & {
                return reinterpret_cast<const input *>(task.inputs + t * task.input_stride)[b];
            };
            prefetcher<Format>                             ahead(rows, LANES * task.row_stride, b);
            typename layout::scales                        scales;
            block_sums<layout, UNIFORM_STEPS, INPUTS == 1> sums[INPUTS];

            each_input([&](int t) FV_LAMBDA { sums[t].total = x(t).start_total(); });
            const block_rows block = {rows + size_t(b) * Format::FORMAT.block_bytes, task.row_stride,
                                      UNIFORM_STEPS > 0};
            unpack_block<Format>(block, scales, [&](int step, u8v weights) FV_LAMBDA {
                ahead.at_step(step, weights);
                each_input([&](int t) FV_LAMBDA { sums[t].add(step, weights, scales, x(t)); });
            });
            each_input([&](int t) FV_LAMBDA {
                y[t] = scales.add_total(y[t], sums[t].total, x(t));
                FV_UNROLL
                for (int g = 0; g < layout::MINIMUMS; ++g) {
                    y[t] = scales.add_minimum(y[t], g, x(t));
                }
            });
        }
        each_input([&](int t) FV_LAMBDA { store(task.y + t * task.y_stride + r, y[t]); });
    }
}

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
                const u8v values = x(t).at_step(step);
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
                const f32v sum = block->scales[v].add_total(sums[t][v], Layout::dots::total(partial[t][v]), x(t));
                sums[t][v]     = Layout::MINIMUMS ? block->scales[v].add_minimum(sum, 0, x(t)) : sum;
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
                held[t][v] = block->scales[v].add_total(sums[t][v], totals[t][v] + x(t).start_total(), x(t));
            });
            FV_UNROLL
            for (int g = 0; g < Layout::MINIMUMS; ++g) {
                each_output([&](int t, int v) FV_LAMBDA {
                    held[t][v] = block->scales[v].add_minimum(held[t][v], g, x(t));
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

// VECTORS times LANES rows, from row `first`.
template <class Format, int VECTORS> void multiply_panel(const fv_matmul_task & task, int first) {
    using layout   = layout_of<Format>;
    using unpacked = unpacked_block<layout, VECTORS>;

    // A few inputs wait on memory, which stays busy only if unpacking and multiplying alternate quickly.
    constexpr int FEW_INPUTS = 16, FEW_COLS = 256;
    constexpr int SUM_BYTES   = (TILE_INPUTS + FV_MATMUL_INPUTS) * VECTORS * WIDTH;
    constexpr int MOST_BLOCKS = (PANEL_BYTES - SUM_BYTES) / sizeof(unpacked);

    auto * totals = static_cast<i32v(*)[VECTORS]>(task.scratch);
    auto * sums   = reinterpret_cast<f32v(*)[VECTORS]>(totals + TILE_INPUTS);
    auto * blocks = reinterpret_cast<unpacked *>(sums + task.n_inputs);
    std::memset(task.scratch, 0, (TILE_INPUTS + task.n_inputs) * sizeof *sums);

    const uint8_t * rows       = task.rows + first * task.row_stride;
    const int       all_blocks = task.n_cols / layout::COLS;
    const int       chunk      = task.n_inputs <= FEW_INPUTS ? FEW_COLS / layout::COLS : MOST_BLOCKS;
    for (int from = 0; from < all_blocks; from += chunk) {
        const int n_blocks = smaller(chunk, all_blocks - from);
        for (int b = 0; b < n_blocks; ++b) {
            FV_ROLLED
            for (int v = 0; v < VECTORS; ++v) {
                const size_t offset = v * LANES * task.row_stride + size_t(from + b) * Format::FORMAT.block_bytes;

                prefetcher<Format> ahead(rows, VECTORS * LANES * task.row_stride, (from + b) * VECTORS + v);
                unpack_block<Format>({rows + offset, task.row_stride}, blocks[b].scales[v],
                                     [&](int step, u8v weights) FV_LAMBDA {
                                         ahead.at_step(step, weights);
                                         blocks[b].weights[step][v] = weights;
                                     });
            }
        }
        for (int t = 0; t < task.n_inputs; t += TILE_INPUTS) {
            const uint8_t * inputs = task.inputs + t * task.input_stride + from * sizeof(typename layout::input);
            with_constant<TILE_INPUTS>(smaller(TILE_INPUTS, task.n_inputs - t), [&](auto count) FV_LAMBDA {
                multiply_tile<layout, VECTORS, decltype(count)::value>(blocks, n_blocks, inputs, task.input_stride,
                                                                       totals, sums + t);
            });
        }
    }
    for (int t = 0; t < task.n_inputs; ++t) {
        std::memcpy(task.y + t * task.y_stride + first, sums[t], sizeof *sums);
    }
}

template <class Format> void multiply_blocks(const fv_matmul_task * given) {
    const fv_matmul_task task = *given;
    // Past so many, the sums of a block no longer fit the registers.
    constexpr int DIRECT = Format::FORMAT.block_cols == 32 ? 4 : 2;
    if (task.n_inputs <= DIRECT) {
        return with_constant<DIRECT>(
            task.n_inputs, [&](auto count) FV_LAMBDA { multiply_directly<Format, decltype(count)::value>(task); });
    }
    for (int r = 0; r < task.n_rows;) {
        const bool whole = task.n_rows - r >= TILE_STRIPS * FV_STRIP_ROWS;
        (whole ? multiply_panel<Format, TILE_STRIPS * PARTS> : multiply_panel<Format, PARTS>)(task, r);
        r += (whole ? TILE_STRIPS : 1) * FV_STRIP_ROWS;
    }
}

} // namespace
