// How each instruction set sums one group of a block: the weights that share a multiplier. All sums are exact.
//
// A step multiplies one vector of weights by four bytes of an input. Weights are stored with a bias that makes them
// unsigned, and a sum starts from the offset that takes it out again.
#pragma once

#include "../formats/unpacking.h"

namespace {

FV_INLINE i32v signed_byte(u8v bytes, int which) {
    return i32v(u32v(bytes) << (24 - 8 * which)) >> 24;
}

#ifdef FV_SUMS_IN_WORDS

// Each half of a lane sums two bytes of every step, in 16 bits. It may wrap on the way, since it has its own offset and
// so ends in range.
struct byte_dots {
    using value = int8_t;
    using sums  = u16v;

    static constexpr int CHAINS      = 1;
    static constexpr int LARGEST_SUM = INT16_MAX;

    static int32_t offset(int first_half, int second_half) {
        return int32_t(uint16_t(first_half) | uint32_t(second_half) << 16);
    }

    static FV_INLINE sums start(int32_t offset) { return u16v(offset + i32v{}); }
    static FV_INLINE void add(sums & to, u8v weights, u8v values) { dot(to, weights, values); }
    static FV_INLINE i32v total(sums of) { return widen(of); }
    static FV_INLINE i32v multiplier(u8v bytes, int which) { return i32v(i16v(repeat_byte(bytes, which)) >> 8); }
    static FV_INLINE i32v times(sums of, i32v multiplier) { return multiply_words(i16v(of), i16v(multiplier)); }

    static int32_t        input_multiplier(int value) { return offset(value, value); }
    static FV_INLINE i32v add_times(i32v total, sums of, int32_t by) { return total + times(of, by + i32v{}); }
};

// Weights of a whole byte would overflow that, so they and the inputs are widened, and a step takes two of each.
// A weight lies in the upper byte of its word, which spares the shifts that would extend its sign.
struct word_dots {
    using value = int16_t;
    using sums  = i32v;

    static constexpr int CHAINS      = 1;
    static constexpr int LARGEST_SUM = INT32_MAX;

    static int32_t offset(int first_half, int second_half) { return first_half + second_half; }

    static FV_INLINE sums start(int32_t offset) { return offset + i32v{}; }
    static FV_INLINE i32v total(sums of) { return of >> 8; }
    static FV_INLINE i32v multiplier(u8v bytes, int which) { return signed_byte(bytes, which); }
    static FV_INLINE i32v times(sums of, i32v multiplier) { return total(of) * multiplier; }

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

    static constexpr int CHAINS      = 2; // that a long group needs for one input, to hide the latency
    static constexpr int LARGEST_SUM = INT32_MAX;

    static int32_t offset(int first_half, int second_half) { return first_half + second_half; }

    static FV_INLINE sums                    start(int32_t offset) { return offset + i32v{}; }
    template <class V> static FV_INLINE void add(sums & to, u8v weights, V values) { dot(to, weights, values); }
    static FV_INLINE i32v                    total(sums of) { return of; }
    static FV_INLINE i32v                    multiplier(u8v bytes, int which) { return signed_byte(bytes, which); }
    static FV_INLINE i32v                    times(sums of, i32v multiplier) { return of * multiplier; }

    static int32_t        input_multiplier(int value) { return value; }
    static FV_INLINE i32v add_times(i32v total, sums of, int32_t by) {
        return add_short_product(total, of, by + i32v{});
    }
};

using whole_byte_dots = byte_dots;

#endif

} // namespace
