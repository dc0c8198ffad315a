// A block format as this instruction set multiplies it. Formats that come to the same layout share their tiles.
#pragma once

#include "../formats/format.h"
#include "dots.h"

#include <type_traits>

namespace {

// A block's steps are summed in GROUPS: those that share a multiplier of the weights or of the input, or fewer if
// their sum would overflow.
template <class DOTS_, int COLS_, int GROUPS_, int MULTIPLIERS_, int MINIMUMS_, bool HAS_BIAS_, bool SCALES_INPUT_>
struct block_layout {
    using dots = DOTS_;

    static constexpr int  COLS         = COLS_;
    static constexpr int  GROUPS       = GROUPS_;
    static constexpr int  MULTIPLIERS  = MULTIPLIERS_;
    static constexpr int  MINIMUMS     = MINIMUMS_;
    static constexpr bool HAS_BIAS     = HAS_BIAS_;
    static constexpr bool SCALES_INPUT = SCALES_INPUT_;

    static constexpr int STEP_COLS   = 4 / sizeof(typename dots::value);
    static constexpr int STEPS       = COLS / STEP_COLS;
    static constexpr int GROUP_STEPS = STEPS / GROUPS;

    // An input's groups take turns within each four steps.
    static constexpr int TURN = SCALES_INPUT ? 4 / GROUPS : GROUP_STEPS;

    static constexpr int step_of(int group, int place) { return (place / TURN * GROUPS + group) * TURN + place % TURN; }
    static constexpr int place_by_groups(int step) {
        return step / TURN % GROUPS * GROUP_STEPS + step / TURN / GROUPS * TURN + step % TURN;
    }

    // One block of one input.
    struct input {
        typename dots::value values[COLS];
        float                step;
        int32_t              offsets[SCALES_INPUT ? 1 : GROUPS];
        union {
            float   sums[MINIMUMS ? MINIMUMS : 1];
            int32_t multipliers[SCALES_INPUT ? GROUPS : 1];
        };

        FV_INLINE auto at_step(size_t index) const {
            return load_quad(reinterpret_cast<const int8_t *>(values) + 4 * index);
        }

        // For a step that the compiler knows.
        FV_INLINE void add_step(typename dots::sums & to, u8v weights, int index) const {
#ifdef FV_DOTS_BY_LANE
            dot_lane(to, weights, at_four_steps(index / 4 * 4), index % 4);
#else
            dots::add(to, weights, at_step(index));
#endif
        }

        FV_INLINE u8v at_four_steps(size_t first) const { return repeat_sixteen(values + STEP_COLS * first); }

        // The bias comes out of each group's sum, or with the input's multipliers out of the block's total.
        FV_INLINE typename dots::sums start(int group) const {
            return dots::start(HAS_BIAS && !SCALES_INPUT ? offsets[group] : 0);
        }

        FV_INLINE i32v start_total() const { return (SCALES_INPUT ? offsets[0] : 0) + i32v{}; }
    };

    // Of one block of LANES rows. An array that is not needed has one vector, which is never touched.
    struct scales {
        f32v scale;
        i32v multipliers[MULTIPLIERS];
        f32v minimums[MINIMUMS ? MINIMUMS : 1];

        FV_INLINE i32v add_group(i32v total, typename dots::sums of, int group, const input & x) const {
            if constexpr (SCALES_INPUT) {
                return dots::add_times(total, of, x.multipliers[group]);
            } else {
                return total +
                       (GROUPS > 1 ? dots::times(of, multipliers[group / (GROUPS / MULTIPLIERS)]) : dots::total(of));
            }
        }

        // These do the only rounding. Every path calls them in one order, so the batch changes no bit.
        FV_INLINE f32v add_total(f32v sums, i32v total, f32v input_step) const {
            return multiply_add(__builtin_convertvector(total, f32v), scale * input_step, sums);
        }

        FV_INLINE f32v add_minimum(f32v sums, int group, f32v input_sum) const {
            return multiply_add(minimums[group], input_sum, sums);
        }
    };
};

template <class Format> struct plan_of {
    static constexpr bool HAS_BYTES = Format::LARGEST == 0;
    static constexpr int  BIAS      = !HAS_BYTES ? Format::BIAS : DOT_TAKES_ANY_BYTE ? 128 : 0;
    static constexpr int  COLS      = Format::FORMAT.block_cols;

    using dots = std::conditional_t<HAS_BYTES, whole_byte_dots, byte_dots>;

    static constexpr int groups() {
        const int farthest = BIAS > Format::LARGEST - BIAS ? BIAS : Format::LARGEST - BIAS;

        int count = Format::GROUPS * Format::INPUT_GROUPS;
        while (farthest * 127 * (COLS / count / 2) > dots::LARGEST_SUM) {
            count *= 2;
        }
        return count;
    }

    static_assert(Format::GROUPS > 1 || groups() == Format::INPUT_GROUPS);

    using layout = block_layout<dots, COLS, groups(), Format::GROUPS, Format::HAS_MINIMUMS ? Format::GROUPS : 0,
                                BIAS != 0, (Format::INPUT_GROUPS > 1)>;

    static constexpr int UNIFORM_STEPS = Format::UNIFORM_STEPS * 4 / layout::STEP_COLS;
};

template <class Format> using layout_of = typename plan_of<Format>::layout;

// Takes what a format unpacks. It keeps the scales, and hands `steps` each vector as the dot product wants it.
template <class Format, class Steps> struct unpacking_sink {
    using layout = layout_of<Format>;

    typename layout::scales & scales;
    Steps &                   steps;

    FV_INLINE void scale(f32v value) { scales.scale = value; }
    FV_INLINE void minimum(int group, f32v value) { scales.minimums[group] = value; }

    FV_INLINE void multiplier(int group, u8v bytes, int which) {
        scales.multipliers[group] = layout::dots::multiplier(bytes, which);
    }

    FV_INLINE void step(int index, u8v quads) {
        give(index, plan_of<Format>::HAS_BYTES ? quads ^ uint8_t(plan_of<Format>::BIAS) : quads);
    }

    FV_INLINE void level(int index, u8v codes) {
        static constexpr struct biased_levels {
            uint8_t stored[16] = {};

            constexpr biased_levels() {
                for (int i = 0; i < 16; ++i) {
                    stored[i] = uint8_t(Format::LEVELS[i] + plan_of<Format>::BIAS);
                }
            }
        } levels;
        give(index, lookup(levels.stored, codes));
    }

  private:
    // As words, the even columns of each 32 come before the odd ones.
    FV_INLINE void give(int index, u8v stored) {
        if constexpr (layout::STEP_COLS == 2) {
            steps(index + index / 8 * 8, u8v(u16v(stored) << 8));
            steps(index + index / 8 * 8 + 8, u8v(u16v(stored) & 0xff00));
        } else {
            steps(index, stored);
        }
    }
};

// Calls use(step, weights) for each step of a block.
template <class Format, class F>
FV_INLINE void unpack_block(block_rows rows, typename layout_of<Format>::scales & scales, F use) {
    unpacking_sink<Format, F> sink = {scales, use};
    Format::unpack(rows, sink);
}

} // namespace
