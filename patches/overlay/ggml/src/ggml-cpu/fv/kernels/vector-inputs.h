// Rounds an input to int8, with one step for each block, and lays it out as a format's quads want it.
#pragma once

#include "block-dots.h"
#include "vector-rows.h"

namespace {

FV_INLINE int32_t sum_integers(i32v values) {
    FV_UNROLL
    for (int distance = LANES / 2; distance > 0; distance /= 2) {
        values += swap_lanes(values, distance);
    }
    return values[0];
}

// A read of weights with FIELDS fields in a byte gives the first field of its four vectors, then the second, and so on.
// These are the byte shuffles that put its columns in that order, one for each sixteen of them.
template <int FIELDS> struct field_order {
    static constexpr int COLS = 16 * FIELDS;

    uint8_t picks[FIELDS][COLS] = {};

    constexpr field_order() {
        for (int i = 0; i < FIELDS * COLS; ++i) {
            const int step = i % COLS / 4, col = (step % 4 * 4 + i % 4) * FIELDS + step / 4;
            picks[i / COLS][i % COLS] = col / 16 == i / COLS ? col % 16 : 128;
        }
    }
};

template <int FIELDS, int COLS> FV_INLINE void arrange(const int8_t (&values)[COLS], int8_t (&to)[COLS]) {
    if constexpr (FIELDS == 1) {
        std::memcpy(to, values, COLS);
    } else {
        static constexpr field_order<FIELDS> order;
        for (int at = 0; at < COLS; at += WIDTH) {
            const auto * read = reinterpret_cast<const uint8_t *>(values) + at / order.COLS * order.COLS;

            u8v arranged = {};
            FV_UNROLL
            for (int i = 0; i < FIELDS; ++i) {
                arranged |= lookup(read + 16 * i, load<u8v>(order.picks[i] + at % order.COLS));
            }
            store(to + at, arranged);
        }
    }
}

// As words, the even columns come before the odd ones.
template <int, int COLS> FV_INLINE void arrange(const int8_t (&values)[COLS], int16_t (&to)[COLS]) {
    typedef int16_t  words __attribute__((vector_size(COLS)));
    typedef uint16_t bits __attribute__((vector_size(COLS)));

    const words pairs = load<words>(values);
    store(to, words(bits(pairs) << 8) >> 8);
    store(to + COLS / 2, pairs >> 8);
}

template <class Layout, int BIAS, int INTERLEAVE> void encode_blocks(const float * x, int n_blocks, void * encoded) {
    constexpr int GROUP_COLS = Layout::COLS / Layout::GROUPS;
    constexpr int HALF_LANE  = INTERLEAVE * Layout::STEP_COLS / 2; // columns that half a lane of packed weights holds

    auto * block = static_cast<typename Layout::input *>(encoded);
    for (int b = 0; b < n_blocks; ++b, ++block, x += Layout::COLS) {
        f32v peaks = splat(FV_MIN_BLOCK_PEAK);
        FV_UNROLL
        for (int at = 0; at < Layout::COLS; at += LANES) {
            peaks = larger(peaks, magnitude(load<f32v>(x + at)));
        }
        const float peak = largest_lane(peaks), per_step = 127 / peak;
        block->step = peak * (1.0f / 127);

        int8_t values[Layout::COLS];
        for (int g = 0; g < Layout::GROUPS; ++g) {
            u32v halves = {}; // the sum of each step's first half, plus 65536 times that of its second
            FV_UNROLL
            for (int at = 0; at < GROUP_COLS; at += LANES) {
                const int  col     = g * GROUP_COLS + at;
                const u32v rounded = u32v(unfused(load<f32v>(x + col) * per_step) + ROUNDER) - u32v(splat(ROUNDER));
                store_bytes_narrowed(values + col, i32v(rounded));
                halves += ((lane_numbers() + at) & HALF_LANE) == 0 ? rounded : rounded << 16;
            }
            if constexpr (Layout::HAS_BIAS || Layout::HAS_MINIMUMS) {
                const int32_t both  = sum_integers(i32v(halves));
                const int     first = int16_t(both), second = int16_t((uint32_t(both) - first) >> 16);

                block->offsets[g]                         = Layout::dots::offset(-BIAS * first, -BIAS * second);
                block->sums[Layout::HAS_MINIMUMS ? g : 0] = float(first + second) * block->step;
            }
        }
        arrange<INTERLEAVE>(values, block->values);
    }
}

} // namespace
