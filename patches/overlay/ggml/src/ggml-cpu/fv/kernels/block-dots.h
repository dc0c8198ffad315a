// How each instruction set sums one group of a block: the weights that share a multiplier. All sums are exact.
//
// A step multiplies one vector of weights by four bytes of an input. Weights are stored with a bias that makes them
// unsigned, and a sum starts from the offset that takes it out again.
#pragma once

#include "isa.h"

namespace {

#if FV_ISA == FV_AVX2 || FV_ISA == FV_AVX512BW

// Each half of a lane sums two bytes of every step, in 16 bits. It may wrap on the way, since it has its own offset and
// so ends in range.
struct byte_dots {
    using value = int8_t;
    using sums  = u16v;

    static constexpr int CHAINS = 1;

    static int32_t offset(int first_half, int second_half) {
        return int32_t(uint16_t(first_half) | uint32_t(second_half) << 16);
    }

    static FV_INLINE sums start(int32_t offset) { return u16v(offset + i32v{}); }
    static FV_INLINE void add(sums & to, u8v weights, u8v values) { dot(to, weights, values); }
    static FV_INLINE i32v total(sums of) { return widen(of); }
    static FV_INLINE i32v multiplier(u8v bytes, int which) { return i32v(i16v(repeat_byte(bytes, which)) >> 8); }
    static FV_INLINE i32v times(sums of, i32v multiplier) { return multiply_words(i16v(of), i16v(multiplier)); }
};

// Weights of a whole byte would overflow that, so they and the inputs are widened, and a step takes two of each.
// A weight lies in the upper byte of its word, which spares the shifts that would extend its sign.
struct word_dots {
    using value = int16_t;
    using sums  = i32v;

    static constexpr int CHAINS = 1;

    static int32_t offset(int first_half, int second_half) { return first_half + second_half; }

    static FV_INLINE sums start(int32_t offset) { return offset + i32v{}; }
    static FV_INLINE i32v total(sums of) { return of >> 8; }

    static FV_INLINE void add(sums & to, u8v weights, u8v values) {
        to += multiply_words(i16v(weights), i16v(values));
        keep_in_register(to);
    }
};

using whole_byte_dots = word_dots;

#else

struct byte_dots {
    using value = int8_t;
    using sums  = i32v;

    static constexpr int CHAINS = 2; // that a long group needs for one input, to hide the latency

    static int32_t offset(int first_half, int second_half) { return first_half + second_half; }

    static FV_INLINE sums start(int32_t offset) { return offset + i32v{}; }
    static FV_INLINE void add(sums & to, u8v weights, u8v values) { dot(to, weights, values); }
    static FV_INLINE i32v total(sums of) { return of; }
    static FV_INLINE i32v multiplier(u8v bytes, int which) { return i32v(u32v(bytes) << (24 - 8 * which)) >> 24; }
    static FV_INLINE i32v times(sums of, i32v multiplier) { return of * multiplier; }
};

using whole_byte_dots = byte_dots;

#endif

// What a matmul needs to know of a format, once its blocks are unpacked. A weight is
// scale * multiplier[group] * (stored - BIAS) + minimum[group].
template <class DOTS_, int COLS_, int GROUPS_, bool HAS_BIAS_, bool HAS_MINIMUMS_> struct block_layout {
    using dots = DOTS_;

    static constexpr int  COLS         = COLS_;
    static constexpr int  GROUPS       = GROUPS_; // if there is one, it has no multiplier
    static constexpr bool HAS_BIAS     = HAS_BIAS_;
    static constexpr bool HAS_MINIMUMS = HAS_MINIMUMS_;

    static constexpr int MINIMUMS    = HAS_MINIMUMS ? GROUPS : 0;
    static constexpr int STEP_COLS   = 4 / sizeof(typename dots::value);
    static constexpr int STEPS       = COLS / STEP_COLS;
    static constexpr int GROUP_STEPS = STEPS / GROUPS;

    // One block of one input.
    struct input {
        typename dots::value values[COLS];
        float                step;
        int32_t              offsets[GROUPS];
        float                sums[HAS_MINIMUMS ? GROUPS : 1];

        FV_INLINE u8v at_step(size_t index) const {
            return splat_quad(reinterpret_cast<const int8_t *>(values) + 4 * index);
        }

        FV_INLINE u8v at_four_steps(size_t first) const { return repeat_sixteen(values + STEP_COLS * first); }

        FV_INLINE typename dots::sums start(int group) const { return dots::start(HAS_BIAS ? offsets[group] : 0); }
    };

    // Of one block of LANES rows. An array that is not needed has one vector, which is never touched.
    struct scales {
        f32v scale;
        i32v multipliers[GROUPS];
        f32v minimums[HAS_MINIMUMS ? GROUPS : 1];

        FV_INLINE i32v group_total(typename dots::sums of, [[maybe_unused]] int group) const {
            if constexpr (GROUPS > 1) {
                return dots::times(of, multipliers[group]);
            } else {
                return dots::total(of);
            }
        }

        // These do the only rounding. Every path calls them in one order, so the batch changes no bit.
        FV_INLINE f32v add_total(f32v sums, i32v total, const input & x) const {
            return multiply_add(__builtin_convertvector(total, f32v), scale * x.step, sums);
        }

        FV_INLINE f32v add_minimum(f32v sums, int group, const input & x) const {
            return multiply_add(minimums[group], splat(x.sums[group]), sums);
        }
    };
};

} // namespace
