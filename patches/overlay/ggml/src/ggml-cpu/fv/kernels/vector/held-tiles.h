// Arm's tiles for short groups. A store takes a slot from the multipliers there, so the registers hold the running
// sums and one group of the inputs, while the weights pass through.
#pragma once

#include "prefetcher.h"

namespace {

// A vector of sums has four rows of one input.
struct lane_cells {
    static constexpr int           SIDE  = 1; // inputs in a vector
    static constexpr uniform_order ORDER = uniform_order::TRANSPOSED;

    // Takes sixteen columns of the inputs.
    static FV_INLINE void arrange(u8v (&)[SIDE]) {}

    // `weights` are four steps of some rows.
    static FV_INLINE void add(i32v & sums, const u8v * weights, int, const u8v (&values)[SIDE]) {
        FV_UNROLL
        for (int i = 0; i < 4; ++i) {
            dot_lane(sums, weights[i], values[0], i);
        }
    }

    static FV_INLINE f32v                 of_inputs(float only, float) { return splat(only); }
    template <class V> static FV_INLINE V of_rows(V rows, int) { return rows; }
    static FV_INLINE f32v rows_of(const f32v (*sums)[PARTS], int input, int v) { return sums[input][v]; }
};

#ifdef FV_DOTS_IN_PAIRS
// A vector of sums has two rows of one input, and then the same rows of the next.
struct pair_cells {
    static constexpr int           SIDE  = 2;
    static constexpr uniform_order ORDER = uniform_order::IN_PAIRS;

    static FV_INLINE void arrange(u8v (&values)[SIDE]) {
        const u8v first = pair_halves(values[0], values[1], 0);
        values[1]       = pair_halves(values[0], values[1], 1);
        values[0]       = first;
    }

    static FV_INLINE void add(i32v & sums, const u8v * weights, int pair, const u8v (&values)[SIDE]) {
        dot_pairs(sums, weights[pair], values[0]);
        dot_pairs(sums, weights[2 + pair], values[1]);
    }

    static FV_INLINE f32v of_inputs(float first, float second) { return f32v{first, first, second, second}; }
    template <class V> static FV_INLINE V of_rows(V rows, int pair) { return pair_halves(rows, rows, pair); }

    static FV_INLINE f32v rows_of(const f32v (*sums)[PARTS], int input, int v) {
        return pair_halves(sums[input & ~1][v], sums[input | 1][v], input % 2);
    }
};

template <class Format> using cells_of = std::conditional_t<Format::UNIFORM_STEPS != 0, pair_cells, lane_cells>;
#else
template <class Format> using cells_of = lane_cells;
#endif

// One block of a strip. Its weights have no bias.
template <class Layout, class Cells> struct held_block {
    u8v                     weights[PARTS][Layout::STEPS];
    typename Layout::scales scales[PARTS][Cells::SIDE];
};

// Adds some blocks to `sums`, for COUNT inputs that lie `stride` bytes apart.
template <class Layout, class Cells, int COUNT> class held_tile_of {
  public:
    static FV_OUT_OF_LINE void multiply(const held_block<Layout, Cells> * block, int n_blocks, const uint8_t * inputs,
                                        size_t stride, i32v (*)[PARTS], f32v (*sums)[PARTS]) {
        const auto * const end = block + n_blocks;
        if constexpr (Layout::GROUPS == 1) {
            f32v held[HELD * SIDE][PARTS];
            each_sum([&](int i, int pair, int v) FV_LAMBDA { held[i * SIDE + pair][v] = sums[i * SIDE + pair][v]; });
            for (; block < end; ++block, inputs += sizeof(input)) {
                const tile_inputs x = {inputs, stride};
                multiply_group(*block, x, 0, [&](int i, int pair, int v, i32v total) FV_LAMBDA {
                    add_block(held[i * SIDE + pair][v], total, block->scales[v][pair], x, i);
                });
            }
            each_sum([&](int i, int pair, int v) FV_LAMBDA { sums[i * SIDE + pair][v] = held[i * SIDE + pair][v]; });
        } else {
            for (; block < end; ++block, inputs += sizeof(input)) {
                const tile_inputs x = {inputs, stride};

                i32v held[HELD * SIDE][PARTS];
                each_sum([&](int i, int pair, int v) FV_LAMBDA { held[i * SIDE + pair][v] = i32v{}; });
                FV_ROLLED
                for (int g = 0; g < Layout::GROUPS; ++g) {
                    multiply_group(*block, x, g, [&](int i, int pair, int v, i32v sum) FV_LAMBDA {
                        i32v & total = held[i * SIDE + pair][v];
                        total        = block->scales[v][pair].add_group(total, sum, g, x[0]);
                        settle(total);
                    });
                }
                add_grouped_block(sums, held, *block, x);
            }
        }
    }

  private:
    using input = typename Layout::input;

    static constexpr int SIDE = Cells::SIDE, HELD = (COUNT + SIDE - 1) / SIDE, PIECES = Layout::GROUP_STEPS / 4;

    // An input without a partner is paired with itself.
    struct tile_inputs {
        const uint8_t * first;
        size_t          stride;

        FV_INLINE const input & operator[](int t) const {
            return *reinterpret_cast<const input *>(first + (t < COUNT ? t : COUNT - 1) * stride);
        }

        FV_INLINE f32v steps(int i) const {
            return Cells::of_inputs((*this)[i * SIDE].step, (*this)[i * SIDE + 1].step);
        }
        FV_INLINE f32v sums(int i, int group) const {
            return Cells::of_inputs((*this)[i * SIDE].sums[group], (*this)[i * SIDE + 1].sums[group]);
        }
    };

    template <class F> static FV_INLINE void each_sum(F use) {
        FV_UNROLL
        for (int at = 0; at < HELD * SIDE * PARTS; ++at) {
            use(at % HELD, at / HELD % SIDE, at / HELD / SIDE);
        }
    }

    // Keeps the work on a sum from being put off, which would spill the others.
    template <class V> static FV_INLINE void settle(V & sum) { asm volatile("" : "+w"(sum)); }

    template <class F>
    static FV_INLINE void multiply_group(const held_block<Layout, Cells> & block, tile_inputs x, int group, F use) {
        const size_t first = size_t(group) * Layout::GROUP_STEPS;

        u8v values[HELD][PIECES][SIDE];
        FV_UNROLL
        for (int at = 0; at < HELD * PIECES; ++at) {
            FV_UNROLL
            for (int t = 0; t < SIDE; ++t) {
                values[at / PIECES][at % PIECES][t] = x[at / PIECES * SIDE + t].at_four_steps(first + at % PIECES * 4);
            }
            Cells::arrange(values[at / PIECES][at % PIECES]);
        }
        FV_UNROLL
        for (int rows = 0; rows < PARTS * SIDE; ++rows) {
            const int v = rows / SIDE, pair = rows % SIDE;

            i32v sums[HELD];
            FV_UNROLL
            for (i32v & sum : sums) {
                sum = fresh_zeros();
            }
            FV_UNROLL
            for (int at = 0; at < PIECES * HELD; ++at) {
                Cells::add(sums[at % HELD], block.weights[v] + first + at / HELD * 4, pair,
                           values[at % HELD][at / HELD]);
            }
            FV_UNROLL
            for (int i = 0; i < HELD; ++i) {
                use(i, pair, v, sums[i]);
            }
        }
    }

    static FV_INLINE void add_block(f32v & sum, i32v total, const typename Layout::scales & scales, tile_inputs x,
                                    int i) {
        sum = scales.add_total(sum, total, x.steps(i));
        sum = Layout::MINIMUMS ? scales.add_minimum(sum, 0, x.sums(i, 0)) : sum;
        settle(sum);
    }

    static FV_INLINE void add_grouped_block(f32v (*sums)[PARTS], const i32v (*totals)[PARTS],
                                            const held_block<Layout, Cells> & block, tile_inputs x) {
        f32v held[HELD * SIDE][PARTS];
        each_sum([&](int i, int pair, int v) FV_LAMBDA {
            const int t = i * SIDE + pair;
            held[t][v]  = block.scales[v][pair].add_total(sums[t][v], totals[t][v], x.steps(i));
        });
        FV_ROLLED
        for (int g = 0; g < Layout::MINIMUMS; ++g) {
            each_sum([&](int i, int pair, int v) FV_LAMBDA {
                held[i * SIDE + pair][v] = block.scales[v][pair].add_minimum(held[i * SIDE + pair][v], g, x.sums(i, g));
            });
        }
        each_sum([&](int i, int pair, int v) FV_LAMBDA { sums[i * SIDE + pair][v] = held[i * SIDE + pair][v]; });
    }
};

template <class Format> struct held_tile {
    using layout   = layout_of<Format>;
    using cells    = cells_of<Format>;
    using unpacked = held_block<layout, cells>;

    static constexpr bool FITS   = !layout::SCALES_INPUT && layout::GROUP_STEPS <= 8;
    static constexpr int  INPUTS = cells::SIDE == 1 && layout::GROUPS == 1 ? 3 : 4; // as the registers allow

    static FV_INLINE void unpack(block_rows rows, prefetcher<Format> ahead, unpacked & to, int v) {
        typename layout::scales scales;
        rows.order = cells::ORDER;
        unpack_block<Format>(rows, scales, [&](int step, u8v weights) FV_LAMBDA {
            ahead.at_step(step, weights);
            to.weights[v][step] = weights - uint8_t(plan_of<Format>::BIAS);
        });
        FV_UNROLL
        for (int pair = 0; pair < cells::SIDE; ++pair) {
            typename layout::scales & own = to.scales[v][pair];

            own.scale = cells::of_rows(scales.scale, pair);
            FV_UNROLL
            for (int g = 0; g < (layout::GROUPS > 1 ? layout::MULTIPLIERS : 0); ++g) {
                own.multipliers[g] = cells::of_rows(scales.multipliers[g], pair);
            }
            FV_UNROLL
            for (int g = 0; g < layout::MINIMUMS; ++g) {
                own.minimums[g] = cells::of_rows(scales.minimums[g], pair);
            }
        }
    }

    template <int COUNT> static constexpr auto multiply = held_tile_of<layout, cells, COUNT>::multiply;

    static FV_INLINE void write(const f32v (*sums)[PARTS], int input, float * y) {
        FV_UNROLL
        for (int v = 0; v < PARTS; ++v) {
            store(y + v * LANES, cells::rows_of(sums, input, v));
        }
    }
};

} // namespace
