// Products with half-precision rows. Each row is read and converted once for up to four queries, which is how
// query heads share their K and V.
#pragma once

#include "../formats/q8_0.h"
#include "rows.h"

namespace {

// Rows are listed by index, so the hardware cannot be relied on to fetch the next ones.
constexpr int ROWS_AHEAD = 24;

constexpr int LINE_HALVES = FV_LINE / sizeof(uint16_t);

FV_INLINE const uint16_t * listed_row(const fv_half_rows & rows, int r) {
    return rows.base + rows.index[smaller(r, rows.count - 1)] * rows.stride;
}

// Past the last row come the next ones.
FV_INLINE const uint16_t * row_at(const fv_half_rows & rows, int r) {
    return r >= rows.count && rows.next ? listed_row(*rows.next, r - rows.count) : listed_row(rows, r);
}

template <int QUERIES, int ROWS>
FV_INLINE void dot_tile(const fv_half_rows & rows, int first, const float * queries, size_t stride, float * scores) {
    const uint16_t *row[ROWS], *next[ROWS], *ahead[ROWS];
    FV_UNROLL
    for (int r = 0; r < ROWS; ++r) {
        row[r]   = listed_row(rows, first + r);
        next[r]  = row_at(rows, first + r + ROWS);
        ahead[r] = row_at(rows, first + r + ROWS_AHEAD);
    }
    f32v       sums[ROWS][FV_QUERIES] = {};
    const auto add                    = [&](int i) FV_LAMBDA {
        f32v values[ROWS];
        FV_UNROLL
        for (int r = 0; r < ROWS; ++r) {
            values[r] = load_halves(row[r] + i);
        }
        FV_UNROLL
        for (int q = 0; q < QUERIES; ++q) {
            const f32v query = load<f32v>(queries + q * stride + i);
            FV_UNROLL
            for (int r = 0; r < ROWS; ++r) {
                sums[r][q] = multiply_add(values[r], query, sums[r][q]);
            }
        }
    };
    int i = 0;
    for (; i + LINE_HALVES <= rows.length; i += LINE_HALVES) {
        FV_UNROLL
        for (int r = 0; r < ROWS; ++r) {
            prefetch(ahead[r], i * sizeof(uint16_t));
            prefetch_near(next[r], i * sizeof(uint16_t));
        }
        FV_UNROLL
        for (int at = 0; at < LINE_HALVES; at += LANES) {
            add(i + at);
        }
    }
    for (; i < rows.length; i += LANES) {
        add(i);
    }
    FV_UNROLL
    for (int r = 0; r < ROWS; ++r) {
        sum_each(sums[r][0], sums[r][1], sums[r][2], sums[r][3], scores + (first + r) * FV_QUERIES);
    }
}

void half_dot(const fv_half_rows * listed, const float * queries, size_t query_stride, int n_queries, float * scores) {
    const fv_half_rows rows = *listed;
    with_constant<FV_QUERIES>(n_queries, [&](auto count) FV_LAMBDA {
        constexpr int QUERIES = decltype(count)::value;

        int r = 0;
        for (; r + FLOAT_TILE <= rows.count; r += FLOAT_TILE) {
            dot_tile<QUERIES, FLOAT_TILE>(rows, r, queries, query_stride, scores);
        }
        for (; r < rows.count; ++r) {
            dot_tile<QUERIES, 1>(rows, r, queries, query_stride, scores);
        }
    });
}

// Combines the lanes that belong to the same query, and gives each of them the result.
template <class V, class F> FV_INLINE V fold_queries(V value, F combine) {
    FV_UNROLL
    for (int distance = FV_QUERIES; distance < LANES; distance *= 2) {
        value = combine(value, swap_lanes(value, distance));
    }
    return value;
}

// Calls change(scores) on whole vectors, so that a score's place in the list cannot change how it is rounded.
template <class F> FV_INLINE void change_scores(float * scores, int n_rows, F change) {
    for (int at = 0; at < n_rows * FV_QUERIES; at += LANES) {
        store(scores + at, change(load<f32v>(scores + at)));
    }
}

void soft_cap(float * scores, int n_rows, float cap) {
    change_scores(scores, n_rows, [&](f32v x) FV_LAMBDA { return (1.0f - 2.0f / (exponential(x + x) + 1.0f)) * cap; });
}

void exponentiate(float * scores, int n_rows, float * peaks, float * totals) {
    constexpr float UNIT = 0x1p22f; // totals are summed as integers, so their order does not matter

    for (int at = n_rows * FV_QUERIES; at % LANES != 0; ++at) {
        scores[at] = -__builtin_inff();
    }
    f32v peak = splat(-__FLT_MAX__);
    for (int at = 0; at < n_rows * FV_QUERIES; at += LANES) {
        peak = larger(peak, load<f32v>(scores + at));
    }
    peak = fold_queries(peak, [](f32v a, f32v b) FV_LAMBDA { return larger(a, b); });

    u32v total = {};
    change_scores(scores, n_rows, [&](f32v x) FV_LAMBDA {
        const f32v weight = exponential(x - peak);
        total += u32v(weight * UNIT + ROUNDER) - u32v(splat(ROUNDER));
        return weight;
    });
    total = fold_queries(total, [](u32v a, u32v b) FV_LAMBDA { return a + b; });
    for (int q = 0; q < FV_QUERIES; ++q) {
        peaks[q]  = peak[q];
        totals[q] = float(total[q]) / UNIT;
    }
}

// Rows mixed at a time: they stay in the first-level cache while every column passes, and the next ones are fetched.
constexpr int MIX_ROWS = 32;

struct row_block {
    const uint16_t * rows[2 * MIX_ROWS];
    const float *    weights;
    int              count;
};

template <int QUERIES, int VECTORS>
FV_INLINE void mix_tile(const row_block & block, int at, float * y, size_t y_stride) {
    f32v sums[QUERIES][VECTORS];
    FV_UNROLL
    for (int i = 0; i < QUERIES * VECTORS; ++i) {
        sums[i / VECTORS][i % VECTORS] = load<f32v>(y + i / VECTORS * y_stride + at + i % VECTORS * LANES);
    }
    for (int r = 0; r < block.count; ++r) {
        f32v values[VECTORS];
        FV_UNROLL
        for (int v = 0; v < VECTORS; ++v) {
            if (v * LANES * sizeof(uint16_t) % FV_LINE == 0) {
                prefetch(block.rows[MIX_ROWS + r], (at + v * LANES) * sizeof(uint16_t));
            }
            values[v] = load_halves(block.rows[r] + at + v * LANES);
        }
        FV_UNROLL
        for (int q = 0; q < QUERIES; ++q) {
            FV_UNROLL
            for (int v = 0; v < VECTORS; ++v) {
                sums[q][v] = multiply_add(values[v], splat(block.weights[r * FV_QUERIES + q]), sums[q][v]);
            }
        }
    }
    FV_UNROLL
    for (int i = 0; i < QUERIES * VECTORS; ++i) {
        store(y + i / VECTORS * y_stride + at + i % VECTORS * LANES, sums[i / VECTORS][i % VECTORS]);
    }
}

void half_mix(const fv_half_rows * listed, const float * weights, int n_queries, float * y, size_t y_stride) {
    const fv_half_rows rows = *listed;
    for (int q = 0; q < n_queries; ++q) {
        std::memset(y + q * y_stride, 0, rows.length * sizeof(float));
    }
    for (int first = 0; first < rows.count; first += MIX_ROWS) {
        row_block block;
        block.weights = weights + first * FV_QUERIES;
        block.count   = rows.count - first < MIX_ROWS ? rows.count - first : MIX_ROWS;
        for (int r = 0; r < 2 * MIX_ROWS; ++r) {
            block.rows[r] = row_at(rows, first + r);
        }
        with_constant<FV_QUERIES>(n_queries, [&](auto count) FV_LAMBDA {
            constexpr int QUERIES = decltype(count)::value;
            for (int at = 0; at < rows.length; at += FLOAT_TILE * LANES) {
                const int left = (rows.length - at) / LANES;
                with_constant<FLOAT_TILE>(left < FLOAT_TILE ? left : FLOAT_TILE, [&](auto vectors) FV_LAMBDA {
                    mix_tile<QUERIES, decltype(vectors)::value>(block, at, y, y_stride);
                });
            }
        });
    }
}

void blend(const float * x, float x_weight, float y_weight, int n, float * y) {
    for (int i = 0; i < n; i += LANES) {
        store(y + i, multiply_add(load<f32v>(x + i), splat(x_weight), load<f32v>(y + i) * y_weight));
    }
}

void q8_0_to_half(const uint8_t * block, int n, uint16_t * y) {
    for (int col = 0; col < n; col += q8_0::FORMAT.block_cols, block += q8_0::FORMAT.block_bytes) {
        uint16_t scales[LANES];
        store(scales, load<uint16_t>(block) + u16h{});
        const f32v scale = load_halves(scales);
        FV_UNROLL
        for (int i = 0; i < q8_0::FORMAT.block_cols; i += LANES) {
            const i32v values = i32v(load_bytes_widened(block + 2 + i) << 24) >> 24;
            store_halves(y + col + i, __builtin_convertvector(values, f32v) * scale);
        }
    }
}

} // namespace
