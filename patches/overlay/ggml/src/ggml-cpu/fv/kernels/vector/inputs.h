// Rounds an input to int8 for a block format, and lays it out as the format's steps want it.
#pragma once

#include "layout.h"
#include "rows.h"

namespace {

// The byte shuffles that put columns in that order: one for each sixteen of those that it mixes.
template <class Order> struct column_picks {
    static constexpr int SOURCES = Order::COLS > 16 ? Order::COLS / 16 : 1;
    static constexpr int COLS    = Order::COLS > WIDTH ? Order::COLS : WIDTH;

    uint8_t of[SOURCES][COLS] = {};

    constexpr column_picks() {
        for (int i = 0; i < SOURCES * COLS; ++i) {
            const int place = i % COLS % Order::COLS, col = i % COLS - place + Order::column(place);
            of[i / COLS][i % COLS] = col / 16 % SOURCES == i / COLS ? col % 16 : 128;
        }
    }
};

template <class Order, int COLS> FV_INLINE void arrange(const int8_t (&values)[COLS], int8_t (&to)[COLS]) {
    if constexpr (Order::COLS == 4) {
        std::memcpy(to, values, COLS);
    } else {
        static constexpr column_picks<Order> picks;
        for (int at = 0; at < COLS; at += WIDTH) {
            u8v arranged = {};
            FV_UNROLL
            for (int i = 0; i < picks.SOURCES; ++i) {
                const u8v source = picks.SOURCES == 1
                                       ? load<u8v>(values + at)
                                       : repeat_sixteen(values + at / Order::COLS * Order::COLS + 16 * i);
                arranged |= shuffle_bytes(source, load<u8v>(picks.of[i] + at % picks.COLS));
            }
            store(to + at, arranged);
        }
    }
}

typedef int16_t  signed_words __attribute__((vector_size(16)));
typedef uint16_t unsigned_words __attribute__((vector_size(16)));
typedef uint32_t word_pairs __attribute__((vector_size(16)));

FV_INLINE signed_words even_bytes(signed_words pairs) {
    return signed_words(unsigned_words(pairs) << 8) >> 8;
}

// As words, the even columns of each 32 come before the odd ones.
template <class, int COLS> FV_INLINE void arrange(const int8_t (&values)[COLS], int16_t (&to)[COLS]) {
    FV_UNROLL
    for (int at = 0; at < COLS; at += 16) {
        const signed_words pairs = load<signed_words>(values + at);
        store(to + at - at % 32 / 2, even_bytes(pairs));
        store(to + at - at % 32 / 2 + 16, pairs >> 8);
    }
}

// Fills in what a block's offsets and minimums need: each group's sum, by halves of its steps.
template <class Layout, int BIAS> FV_INLINE void add_sums(typename Layout::input & block) {
    uint32_t halves[Layout::STEPS]; // the first's sum, plus 65536 times the second's
    FV_UNROLL
    for (int at = 0; at < Layout::COLS; at += 16) {
        const signed_words pairs = load<signed_words>(block.values + at);
        const word_pairs   sums  = word_pairs(even_bytes(pairs) + (pairs >> 8));
        store(halves + at / 4, sums - ((sums & 0x8000) << 1));
    }
    int32_t whole = 0;
    FV_UNROLL
    for (int g = 0; g < Layout::GROUPS; ++g) {
        uint32_t both = 0;
        FV_UNROLL
        for (int place = 0; place < Layout::GROUP_STEPS; ++place) {
            both += halves[Layout::step_of(g, place)];
        }
        const int first = int16_t(both), second = int16_t((both - first) >> 16);
        if constexpr (Layout::SCALES_INPUT) {
            block.offsets[0] = whole -= BIAS * (first + second) * uint16_t(block.multipliers[g]);
        } else {
            block.offsets[g] = Layout::dots::offset(-BIAS * first, -BIAS * second);
        }
        if constexpr (Layout::MINIMUMS > 0) {
            static_assert(Layout::MINIMUMS == Layout::GROUPS);
            block.sums[g] = float(first + second) * block.step;
        }
    }
}

// Which lanes of the vector at that column belong to an input's group.
template <int GROUPS, int RUN> FV_INLINE i32v lanes_in_group(int at, int group) {
    return (u32v(lane_numbers() + at) / RUN % GROUPS) == uint32_t(group);
}

// Sets the block's step and multipliers, and gives what each group's values are multiplied by.
template <class Layout, int GROUPS, int RUN>
FV_INLINE void choose_steps(const float * x, typename Layout::input & block, float (&per_step)[GROUPS]) {
    float peaks[GROUPS], peak = FV_MIN_BLOCK_PEAK;
    FV_UNROLL
    for (int g = 0; g < GROUPS; ++g) {
        f32v own = {};
        FV_UNROLL
        for (int at = 0; at < Layout::COLS; at += LANES) {
            if (RUN < LANES || at / RUN % GROUPS == g) {
                own = larger(own, lanes_in_group<GROUPS, RUN>(at, g) ? magnitude(load<f32v>(x + at)) : f32v{});
            }
        }
        peaks[g] = largest_lane(own);
        peak     = peak > peaks[g] ? peak : peaks[g];
    }
    block.step = peak * (1.0f / 127 / (GROUPS > 1 ? FV_INPUT_MULTIPLIER : 1));
    FV_UNROLL
    for (int g = 0; g < GROUPS; ++g) {
        per_step[g] = 127 / peak;
        if constexpr (GROUPS > 1) {
            const float wanted     = __builtin_ceilf(peaks[g] / peak * FV_INPUT_MULTIPLIER);
            const float multiplier = wanted > 1 ? wanted : 1;

            block.multipliers[g] = Layout::dots::input_multiplier(int(multiplier));
            per_step[g] *= FV_INPUT_MULTIPLIER / multiplier;
        }
    }
}

template <class Layout, int BIAS, class Order, int RUN>
void encode_blocks(const float * x, int n_cols, void * encoded) {
    constexpr int GROUPS = Layout::SCALES_INPUT ? Layout::GROUPS : 1;

    auto * const blocks = static_cast<typename Layout::input *>(encoded);
    for (int b = 0; b < n_cols / Layout::COLS; ++b, x += Layout::COLS) {
        float per_step[GROUPS];
        choose_steps<Layout, GROUPS, RUN>(x, blocks[b], per_step);

        int8_t values[Layout::COLS];
        FV_UNROLL
        for (int at = 0; at < Layout::COLS; at += LANES) {
            f32v factors = splat(per_step[at / RUN % GROUPS]);
            FV_UNROLL
            for (int g = 0; g < (RUN < LANES ? GROUPS : 0); ++g) {
                factors = lanes_in_group<GROUPS, RUN>(at, g) ? splat(per_step[g]) : factors;
            }
            store_bytes_narrowed(values + at, rounded(load<f32v>(x + at) * factors));
        }
        arrange<Order>(values, blocks[b].values);
    }
    // A pass of its own, so that the loads need not wait for narrower stores.
    if constexpr (Layout::HAS_BIAS || Layout::MINIMUMS > 0) {
        for (int b = 0; b < n_cols / Layout::COLS; ++b) {
            add_sums<Layout, BIAS>(blocks[b]);
        }
    }
}

} // namespace
