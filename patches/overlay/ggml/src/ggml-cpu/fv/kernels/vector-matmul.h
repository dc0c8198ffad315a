// The matmul of every quantised format. A few inputs are multiplied as the blocks unpack, since they wait on memory.
// More inputs share one unpacking, and are multiplied in register tiles.
#pragma once

#include "vector-formats.h"
#include "vector-inputs.h"

namespace {

// A panel's rows are read side by side, so its blocks fetch the next panel in that one's own order, a share each.
// A burst of prefetches would stall the core, so a share is spread over the block's steps.
template <fv_type TYPE> struct prefetcher {
    static constexpr int LEAD  = 4096; // so that the last share has arrived when the panel's first block is read
    static constexpr int LINES = (LANES * FV_BYTES<TYPE> + FV_LINE - 1) / FV_LINE;
    static constexpr int STEPS = format<TYPE>::layout::STEPS;

    uintptr_t share;

    FV_INLINE prefetcher(const uint8_t * panel, size_t panel_bytes, int n_shares_before)
        : share(reinterpret_cast<uintptr_t>(panel) + panel_bytes + LEAD +
                size_t(n_shares_before) * LANES * FV_BYTES<TYPE>) {}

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

// Nothing here is zeroed as a whole, which would keep the compiler from holding it in registers.
template <fv_type TYPE, int INPUTS> class multiplying_sink {
    using layout = typename format<TYPE>::layout;
    using input  = typename layout::input;
    using sums   = typename layout::dots::sums;

    // Untransposed weights share each load of the input four ways, and have a chain of sums for each of the four.
    // Any other steps have the last chain, or take turns at two.
    // Transposing the sums costs as much for each input as a short block's weights do for all.
    static constexpr int UNIFORM_STEPS = layout::COLS > 32 || INPUTS == 1 ? format<TYPE>::UNIFORM_STEPS : 0;
    static constexpr int CHAINS = UNIFORM_STEPS ? 5 : layout::GROUP_STEPS > 8 && INPUTS == 1 ? layout::dots::CHAINS : 1;

  public:
    static constexpr bool FOLDS = UNIFORM_STEPS > 0;

    FV_INLINE multiplying_sink(prefetcher<TYPE> share, const uint8_t * first_input, size_t input_stride)
        : ahead(share), inputs(first_input), stride(input_stride) {
        FV_UNROLL
        for (int t = 0; t < INPUTS; ++t) {
            totals[t] = i32v{};
        }
    }

    FV_INLINE void scale(f32v value) { scales.scale = value; }
    FV_INLINE void multiplier(int group, i32v value) { scales.multipliers[group] = value; }
    FV_INLINE void minimum(int group, f32v value) { scales.minimums[group] = value; }

    FV_INLINE void step(int index, u8v weights) {
        const int group = index / layout::GROUP_STEPS, place = index % layout::GROUP_STEPS;
        ahead.at_step(index, weights);
        FV_UNROLL
        for (int t = 0; t < INPUTS; ++t) {
            auto & own = chains[t][group];
            FV_UNROLL
            for (int chain = 0; chain < CHAINS; ++chain) {
                if (place == 0) {
                    own[chain] = chain == CHAINS - 1 ? x(t).start(group) : layout::dots::start(0);
                }
            }
            if (index < UNIFORM_STEPS) {
                layout::dots::add(own[index % 4], weights, x(t).at_four_steps(index / 4 * 4));
            } else {
                layout::dots::add(own[UNIFORM_STEPS ? 4 : (index + index / 4) % CHAINS], weights, x(t).at_step(index));
            }
            if (place == layout::GROUP_STEPS - 1) {
                totals[t] += scales.group_total(joined(own), group);
            }
        }
    }

    FV_INLINE f32v added_to(f32v y, int t) const {
        y = scales.add_total(y, totals[t], x(t));
        FV_UNROLL
        for (int g = 0; g < layout::MINIMUMS; ++g) {
            y = scales.add_minimum(y, g, x(t));
        }
        return y;
    }

  private:
    prefetcher<TYPE> ahead;
    const uint8_t *  inputs;
    size_t           stride;

    typename layout::scales scales;
    sums                    chains[INPUTS][layout::GROUPS][CHAINS];
    i32v                    totals[INPUTS];

    FV_INLINE const input & x(int t) const { return *reinterpret_cast<const input *>(inputs + t * stride); }

    static FV_INLINE sums joined(const sums (&own)[CHAINS]) {
        if constexpr (UNIFORM_STEPS > 0) {
            u8v quads[4] = {u8v(own[0]), u8v(own[1]), u8v(own[2]), u8v(own[3])};
            transpose_quads(quads);
            return (sums(quads[0]) + sums(quads[1])) + (sums(quads[2]) + sums(quads[3])) + own[4];
        } else {
            return CHAINS == 1 ? own[0] : own[0] + own[CHAINS - 1];
        }
    }
};

template <fv_type TYPE, int INPUTS> FV_OUT_OF_LINE void multiply_directly(const fv_matmul_task task) {
    for (int r = 0; r < task.n_rows; r += LANES) {
        const uint8_t * rows = task.rows + r * task.row_stride;

        f32v sums[INPUTS] = {};
        for (int b = 0; b < task.n_blocks; ++b) {
            const uint8_t * inputs = task.inputs + b * sizeof(typename format<TYPE>::layout::input);

            multiplying_sink<TYPE, INPUTS> sink({rows, LANES * task.row_stride, b}, inputs, task.input_stride);
            format<TYPE>::unpack({rows + size_t(b) * FV_BYTES<TYPE>, task.row_stride, sink.FOLDS}, sink);
            FV_UNROLL
            for (int t = 0; t < INPUTS; ++t) {
                sums[t] = sink.added_to(sums[t], t);
            }
        }
        FV_UNROLL
        for (int t = 0; t < INPUTS; ++t) {
            store(task.y + t * task.y_stride + r, sums[t]);
        }
    }
}

// One block of VECTORS times LANES rows, ready to multiply.
template <class Layout, int VECTORS> struct unpacked_block {
    u8v                     weights[Layout::STEPS][VECTORS];
    typename Layout::scales scales[VECTORS];
};

template <fv_type TYPE> struct storing_sink {
    prefetcher<TYPE>                        ahead;
    typename format<TYPE>::layout::scales * scales;
    u8v *                                   weights;
    int                                     spacing;

    FV_INLINE void scale(f32v value) { scales->scale = value; }
    FV_INLINE void multiplier(int group, i32v value) { scales->multipliers[group] = value; }
    FV_INLINE void minimum(int group, f32v value) { scales->minimums[group] = value; }

    FV_INLINE void step(int index, u8v value) {
        ahead.at_step(index, value);
        weights[index * spacing] = value;
    }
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
            const size_t step = size_t(group) * Layout::GROUP_STEPS + first + s;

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
                sums[t][v] = block->scales[v].add_total(sums[t][v], Layout::dots::total(partial[t][v]), x(t));
            });
        } else {
            FV_ROLLED
            for (int g = 0; g < Layout::GROUPS; ++g) {
                multiply_group<Layout>(block->weights, x, g, partial);
                each_output([&](int t, int v)
                                FV_LAMBDA { totals[t][v] += block->scales[v].group_total(partial[t][v], g); });
                forget_memory();
            }
            f32v held[INPUTS][VECTORS];
            each_output([&](int t, int v)
                            FV_LAMBDA { held[t][v] = block->scales[v].add_total(sums[t][v], totals[t][v], x(t)); });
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
template <fv_type TYPE, int VECTORS> void multiply_panel(const fv_matmul_task & task, int first) {
    using layout   = typename format<TYPE>::layout;
    using unpacked = unpacked_block<layout, VECTORS>;

    // A few inputs wait on memory, which stays busy only if unpacking and multiplying alternate quickly.
    constexpr int FEW_INPUTS = 16, FEW_COLS = 256;
    constexpr int SUM_BYTES   = (TILE_INPUTS + FV_MATMUL_INPUTS) * VECTORS * WIDTH;
    constexpr int MOST_BLOCKS = (FV_MATMUL_SCRATCH_BYTES - SUM_BYTES) / sizeof(unpacked);

    auto * totals = static_cast<i32v(*)[VECTORS]>(task.scratch);
    auto * sums   = reinterpret_cast<f32v(*)[VECTORS]>(totals + TILE_INPUTS);
    auto * blocks = reinterpret_cast<unpacked *>(sums + task.n_inputs);
    std::memset(task.scratch, 0, (TILE_INPUTS + task.n_inputs) * sizeof *sums);

    const uint8_t * rows  = task.rows + first * task.row_stride;
    const int       chunk = task.n_inputs <= FEW_INPUTS ? FEW_COLS / layout::COLS : MOST_BLOCKS;
    for (int from = 0; from < task.n_blocks; from += chunk) {
        const int n_blocks = smaller(chunk, task.n_blocks - from);
        for (int b = 0; b < n_blocks; ++b) {
            FV_ROLLED
            for (int v = 0; v < VECTORS; ++v) {
                const uint8_t *    block = rows + v * LANES * task.row_stride + size_t(from + b) * FV_BYTES<TYPE>;
                storing_sink<TYPE> sink  = {{rows, VECTORS * LANES * task.row_stride, (from + b) * VECTORS + v},
                                            &blocks[b].scales[v],
                                            &blocks[b].weights[0][v],
                                            VECTORS};
                format<TYPE>::unpack({block, task.row_stride}, sink);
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

template <fv_type TYPE> void multiply_blocks(const fv_matmul_task * given) {
    const fv_matmul_task task = *given;
    // Past so many, the sums of a block no longer fit the registers.
    constexpr int DIRECT = FV_COLS<TYPE> == 32 ? 4 : 2;
    if (task.n_inputs <= DIRECT) {
        return with_constant<DIRECT>(
            task.n_inputs, [&](auto count) FV_LAMBDA { multiply_directly<TYPE, decltype(count)::value>(task); });
    }
    for (int r = 0; r < task.n_rows;) {
        const bool whole = task.n_rows - r >= TILE_STRIPS * FV_STRIP_ROWS;
        (whole ? multiply_panel<TYPE, TILE_STRIPS * PARTS> : multiply_panel<TYPE, PARTS>)(task, r);
        r += (whole ? TILE_STRIPS : 1) * FV_STRIP_ROWS;
    }
}

template <fv_type TYPE> constexpr fv_matmul_kernels quantised_kernels() {
    using F = format<TYPE>;
    return {sizeof(typename F::layout::input), encode_blocks<typename F::layout, F::BIAS, F::INTERLEAVE>,
            multiply_blocks<TYPE>};
}

} // namespace
