// Multiplies a few inputs as the blocks unpack, since they wait on memory.
#pragma once

#include "prefetcher.h"

namespace {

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
        x.add_step(own[(step + step / 4) % CHAINS], weights, step);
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
        if (step < UNIFORM_STEPS) {
            dots::add(own[step % 4], weights, x.at_four_steps(step / 4 * 4));
        } else {
            x.add_step(own[step % 4], weights, step);
        }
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

// Transposing the sums in place of the weights costs as much for each input as a short block's weights do for all.
template <class Format, int INPUTS, class = void> struct direct_plan {
    static constexpr bool IS_LONG = Format::FORMAT.block_cols > 32;
    static constexpr bool FOLDS   = Format::GROUPS == 1 && (IS_LONG || (INPUTS == 1 && plan_of<Format>::HAS_BYTES));

    static constexpr int STEPS_BY_ROWS = FOLDS ? plan_of<Format>::UNIFORM_STEPS : 0;

    using sums = block_sums<layout_of<Format>, STEPS_BY_ROWS, INPUTS == 1>;
};

#ifdef FV_DOTS_BY_LANE
// Arm adds neighbouring lanes in one instruction, so one input needs no transposing at all, in any group.
template <class Layout> class row_sums {
  public:
    i32v total;

    FV_INLINE void add(int step, u8v weights, const typename Layout::scales & scales,
                       const typename Layout::input & x) {
        const int group = step / Layout::GROUP_STEPS, place = step % Layout::GROUP_STEPS;
        auto &    own = rows[group];
        if (place < 4) {
            own[place] = fresh_first_lane(Layout::HAS_BIAS ? x.offsets[group] : NO_OFFSET);
        }
        dot(own[step % 4], weights, x.at_four_steps(step / 4 * 4));
        if (place == Layout::GROUP_STEPS - 1) {
            total = scales.add_group(total, sum_rows(own), group, x);
        }
    }

  private:
    static constexpr int32_t NO_OFFSET = 0;

    i32v rows[Layout::GROUPS][4];
};

// Sixteen groups of two or three bits have more sums than bytes to transpose.
template <class Format>
constexpr bool SUMS_ROWS = Format::UNIFORM_STEPS == layout_of<Format>::STEPS && Format::INPUT_GROUPS == 1 &&
                           Format::FORMAT.block_bytes >= 8 * Format::GROUPS;

template <class Format> struct direct_plan<Format, 1, std::enable_if_t<SUMS_ROWS<Format>>> {
    static constexpr int STEPS_BY_ROWS = Format::UNIFORM_STEPS;

    using sums = row_sums<layout_of<Format>>;
};
#endif

// Passing the task by value would read its fresh fields in wide loads, which wait until the last task has ended.
template <class Format, int INPUTS> FV_OUT_OF_LINE void multiply_directly(const fv_matmul_task & given) {
    const fv_matmul_task task = given;

    using layout = layout_of<Format>;
    using input  = typename layout::input;

    using plan = direct_plan<Format, INPUTS>;

    const auto each_input = [](auto use) FV_LAMBDA {
        FV_UNROLL
        for (int t = 0; t < INPUTS; ++t) {
            use(t);
        }
    };
    const size_t n_blocks = size_t(task.n_cols) / layout::COLS;
    for (int r = 0; r < task.n_rows; r += LANES) {
        const uint8_t * rows = task.rows + r * task.row_stride;

        f32v y[INPUTS] = {};
        for (size_t b = 0; b < n_blocks; ++b) {
            const auto x = [&](int t) FV_LAMBDA -> const input & {
                return reinterpret_cast<const input *>(task.inputs + t * task.input_stride)[b];
            };
            prefetcher<Format>      ahead(rows, LANES * task.row_stride, b);
            typename layout::scales scales;
            typename plan::sums     sums[INPUTS];

            each_input([&](int t) FV_LAMBDA { sums[t].total = x(t).start_total(); });
            const block_rows block = {rows + b * Format::FORMAT.block_bytes, task.row_stride,
                                      plan::STEPS_BY_ROWS ? uniform_order::BY_ROWS : uniform_order::TRANSPOSED};
            unpack_block<Format>(block, scales, [&](int step, u8v weights) FV_LAMBDA {
                ahead.at_step(step, weights);
                each_input([&](int t) FV_LAMBDA { sums[t].add(step, weights, scales, x(t)); });
            });
            each_input([&](int t) FV_LAMBDA {
                y[t] = scales.add_total(y[t], sums[t].total, splat(x(t).step));
                FV_UNROLL
                for (int g = 0; g < layout::MINIMUMS; ++g) {
                    y[t] = scales.add_minimum(y[t], g, splat(x(t).sums[g]));
                }
            });
        }
        each_input([&](int t) FV_LAMBDA { store(task.y + t * task.y_stride + r, y[t]); });
    }
}

} // namespace
