// Work on one row of floats: norms, quantising, activations, RoPE and the Hadamard transform. Rows may have any length.
#pragma once

#include "../isa/chosen.h"

namespace {

// Loads and stores a whole vector, or the zero-padded remainder of a row.
template <bool WHOLE> struct row_part {
    int at;
    int count;

    FV_INLINE f32v get(const float * row, float padding = 0) const {
        f32v value = splat(padding);
        std::memcpy(&value, row + at, WHOLE ? sizeof value : count * sizeof(float));
        return value;
    }

    FV_INLINE void put(float * row, f32v value) const {
        std::memcpy(row + at, &value, WHOLE ? sizeof value : count * sizeof(float));
    }
};

template <class F> FV_INLINE void each_part(int n, F body) {
    int at = 0;
    for (; at + LANES <= n; at += LANES) {
        body(row_part<true>{at, LANES});
    }
    if (at < n) {
        body(row_part<false>{at, n - at});
    }
}

FV_INLINE f32v larger(f32v a, f32v b) {
    return a > b ? a : b;
}

FV_INLINE f32v magnitude(f32v value) {
    return f32v(u32v(value) & 0x7fffffff);
}

FV_INLINE float sum_lanes(f32v value) {
    float sums[4];
    sum_each(value, value, value, value, sums);
    return sums[0];
}

// Adding this rounds to the nearest integer, ties to even, and leaves it in the low bits.
constexpr float ROUNDER = 0x1.8p23f;

FV_INLINE i32v rounded(f32v product) {
    return i32v(u32v(unfused(product) + ROUNDER) - u32v(splat(ROUNDER)));
}

// Results below e^-60 become 0, because denormal products are slow.
FV_INLINE f32v exponential(f32v x) {
    const f32v bounded = x > 80.0f ? splat(80.0f) : x;
    const f32v nearest = bounded * 1.44269504f + ROUNDER;
    const f32v power   = nearest - ROUNDER;
    const f32v rest    = bounded - power * 0.693145752f - power * 1.42860677e-6f;

    f32v series = rest * (1.0f / 720) + 1.0f / 120;
    series      = series * rest + 1.0f / 24;
    series      = series * rest + 1.0f / 6;
    series      = series * rest + 0.5f;
    series      = series * rest + 1.0f;
    series      = series * rest + 1.0f;
    return x < -60.0f ? f32v{} : series * f32v((u32v(nearest) + 127) << 23);
}

FV_INLINE float inverse_rms(const float * x, int n, float eps) {
    f32v squares[4] = {};
    int  at         = 0;
    for (; at + 4 * LANES <= n; at += 4 * LANES) {
        FV_UNROLL
        for (int i = 0; i < 4; ++i) {
            const f32v value = load<f32v>(x + at + i * LANES);
            squares[i] += value * value;
        }
    }
    each_part(n - at, [&](auto part) FV_LAMBDA { squares[0] += part.get(x + at) * part.get(x + at); });
    return 1.0f / __builtin_sqrtf(sum_lanes((squares[0] + squares[1]) + (squares[2] + squares[3])) / float(n) + eps);
}

// It rounds after each operation, as a graph that does them apart would.
void rms_norm(const float * x, const float * weight, const float * residual, float eps, int n, float * y) {
    const float norm = inverse_rms(x, n, eps);
    each_part(n, [&](auto part) FV_LAMBDA {
        const f32v normed = unfused(weight ? part.get(x) * norm * part.get(weight) : part.get(x) * norm);
        part.put(y, residual ? normed + part.get(residual) : normed);
    });
}

FV_INLINE float largest_magnitude(const float * x, int n) {
    f32v peaks[4] = {};
    int  at       = 0;
    for (; at + 4 * LANES <= n; at += 4 * LANES) {
        FV_UNROLL
        for (int i = 0; i < 4; ++i) {
            peaks[i] = larger(peaks[i], magnitude(load<f32v>(x + at + i * LANES)));
        }
    }
    each_part(n - at, [&](auto part) FV_LAMBDA { peaks[0] = larger(peaks[0], magnitude(part.get(x + at))); });
    return largest_lane(larger(larger(peaks[0], peaks[1]), larger(peaks[2], peaks[3])));
}

template <fv_activation KIND> void gate_mul(const float * gate, const float * up, int n, float * y) {
    each_part(n, [&](auto part) FV_LAMBDA {
        const f32v g = part.get(gate);
        if constexpr (KIND == FV_SQUARED_RELU) {
            part.put(y, (g < 0.0f ? f32v{} : g * g) * part.get(up));
        } else {
            // GELU's (1 + tanh(u)) / 2 is 1 / (1 + exp(-2u)).
            const f32v exponent = KIND == FV_SILU ? -g : g * (g * g * -0.0713548163f - 1.5957691216f);
            part.put(y, g * part.get(up) / (1.0f + exponential(exponent)));
        }
    });
}

void rope_halves(const float * x, const float * table, int n, float * y) {
    const int half = n / 2;
    each_part(half, [&](auto part) FV_LAMBDA {
        const f32v a = part.get(x), b = part.get(x + half), cosine = part.get(table), sine = part.get(table + half);
        part.put(y, a * cosine - b * sine);
        part.put(y + half, a * sine + b * cosine);
    });
}

void rope_pairs(const float * x, const float * table, int n, float * y) {
    const i32v is_first = (lane_numbers() & 1) == 0;
    each_part(n, [&](auto part) FV_LAMBDA {
        const f32v values = part.get(x), own = part.get(table), other = swap_lanes(own, 1);
        part.put(y, values * (is_first ? own : other) + swap_lanes(values, 1) * (is_first ? -other : own));
    });
}

void hadamard(const float * x, int n, float * y) {
    const float scale = 1.0f / __builtin_sqrtf(float(n));
    for (int i = 0; i < n; i += LANES) {
        f32v values = unfused(load<f32v>(x + i) * scale);
        FV_UNROLL
        for (int distance = 1; distance < LANES; distance *= 2) {
            const f32v signs = (lane_numbers() & distance) == 0 ? splat(1) : splat(-1);
            values           = multiply_add(values, signs, swap_lanes(values, distance));
        }
        store(y + i, values);
    }
    for (int distance = LANES; distance < n; distance *= 2) {
        for (int pair = 0; pair < n / 2; pair += LANES) {
            float *    first = y + pair + (pair & -distance);
            const f32v a = load<f32v>(first), b = load<f32v>(first + distance);
            store(first, a + b);
            store(first + distance, a - b);
        }
    }
}

void to_half(const float * x, int n, uint16_t * y) {
    for (int i = 0; i < n; i += LANES) {
        store_halves(y + i, load<f32v>(x + i));
    }
}

} // namespace
