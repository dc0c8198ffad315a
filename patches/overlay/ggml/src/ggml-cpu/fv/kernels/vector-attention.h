// Products with half-precision rows. Each row is read and converted once for up to four queries, which is how
// query heads share their K and V.
#pragma once

namespace {

// Rows are listed by index, so the hardware cannot be relied on to fetch the next ones.
constexpr int ROWS_AHEAD = 8;

FV_INLINE const uint16_t * row_at(const fv_half_rows & rows, int r) {
    return rows.base + rows.index[r < rows.count ? r : rows.count - 1] * rows.stride;
}

template <int QUERIES, int ROWS>
FV_INLINE void dot_tile(const fv_half_rows & rows, int first, const float * queries, size_t stride, float * scores) {
    const uint16_t *row[ROWS], *ahead[ROWS];
    FV_UNROLL
    for (int r = 0; r < ROWS; ++r) {
        row[r]   = row_at(rows, first + r);
        ahead[r] = row_at(rows, first + r + ROWS_AHEAD);
    }
    f32v sums[ROWS][FV_QUERIES] = {};
    for (int i = 0; i < rows.length; i += LANES) {
        f32v values[ROWS];
        FV_UNROLL
        for (int r = 0; r < ROWS; ++r) {
            __builtin_prefetch(ahead[r] + i);
            values[r] = load_halves(row[r] + i);
        }
        FV_UNROLL
        for (int q = 0; q < QUERIES; ++q) {
            const f32v query = load<f32v>(queries + q * stride + i);
            FV_UNROLL
            for (int r = 0; r < ROWS; ++r) {
                sums[r][q] += values[r] * query;
            }
        }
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
template <class F> FV_INLINE f32v fold_queries(f32v value, F combine) {
    for (int i = FV_QUERIES; i < LANES; ++i) {
        value[i % FV_QUERIES] = combine(value[i % FV_QUERIES], value[i]);
    }
    for (int i = FV_QUERIES; i < LANES; ++i) {
        value[i] = value[i % FV_QUERIES];
    }
    return value;
}

void softmax(const float * scores, int n_rows, float scale, float * weights) {
    const int   n      = n_rows * FV_QUERIES;
    const float lowest = -__builtin_inff();

    f32v peaks = splat(lowest);
    each_part(n, [&](auto part) FV_LAMBDA { peaks = larger(peaks, part.get(scores, lowest)); });
    peaks = fold_queries(peaks, [](float a, float b) { return a > b ? a : b; });

    f32v totals = {};
    each_part(n, [&](auto part) FV_LAMBDA {
        const f32v weight = exponential((part.get(scores, lowest) - peaks) * scale);
        totals += weight;
        part.put(weights, weight);
    });
    const f32v shares = 1.0f / fold_queries(totals, [](float a, float b) { return a + b; });
    each_part(n, [&](auto part) FV_LAMBDA { part.put(weights, part.get(weights) * shares); });
}

template <int QUERIES, int VECTORS>
FV_INLINE void mix_tile(const fv_half_rows & rows, int at, const float * weights, float * y, size_t y_stride) {
    f32v sums[QUERIES][VECTORS] = {};
    for (int r = 0; r < rows.count; ++r) {
        const uint16_t * row   = rows.base + rows.index[r] * rows.stride + at;
        const uint16_t * ahead = row_at(rows, r + 2 * ROWS_AHEAD) + at;
        f32v             values[VECTORS];
        FV_UNROLL
        for (int v = 0; v < VECTORS; ++v) {
            if (v * LANES * sizeof(uint16_t) % FV_LINE == 0) {
                __builtin_prefetch(ahead + v * LANES);
            }
            values[v] = load_halves(row + v * LANES);
        }
        FV_UNROLL
        for (int q = 0; q < QUERIES; ++q) {
            FV_UNROLL
            for (int v = 0; v < VECTORS; ++v) {
                sums[q][v] += values[v] * weights[r * FV_QUERIES + q];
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
    with_constant<FV_QUERIES>(n_queries, [&](auto count) FV_LAMBDA {
        constexpr int QUERIES = decltype(count)::value;

        int at = 0;
        for (; at + FLOAT_TILE * LANES <= rows.length; at += FLOAT_TILE * LANES) {
            mix_tile<QUERIES, FLOAT_TILE>(rows, at, weights, y, y_stride);
        }
        for (; at < rows.length; at += LANES) {
            mix_tile<QUERIES, 1>(rows, at, weights, y, y_stride);
        }
    });
}

} // namespace
