// Ternary products. A 32-bit lane holds four weights of one row, so a vector feeds LANES outputs and no sum
// is ever horizontal. isa.h supplies `accumulator`, `dot`, `widen` and its tile sizes.
#pragma once

#include "isa.h"

namespace {

// Columns that a 16-bit accumulator can take: 64 additions of at most 2 * 2 * 127.
constexpr int NARROW_SPAN = 256;

FV_INLINE size_t span_end(size_t col, size_t cols, size_t span) {
    return DOT_IS_NARROW && col + span < cols ? col + span : cols;
}

// A 1.6-bit byte is a base-3 fraction of 256: its leading digit is 3 * byte / 256, and tripling drops that digit.
// Calls use(quad, part, fraction + BIAS) for the sixteen groups of four columns in a block. Tripling keeps a BIAS
// of 128, which is what signed comparisons want.
template <uint8_t BIAS, class F> FV_INLINE void each_fraction(const uint8_t * block, F use) {
    u8v fractions[PARTS];
    FV_UNROLL
    for (int quad = 0; quad < 16; ++quad) {
        FV_UNROLL
        for (int part = 0; part < PARTS; ++part) {
            if (quad == 15) {
                // The last quad has one byte a row: spread it over the lane as byte * (1, 3, 9, 27).
                const u32v last  = load_bytes_widened(block + 3 * FV_LINE + part * LANES);
                const u16v twice = u16v(last | last << 16);
                fractions[part] =
                    u8v((twice * u16v(0x00090001 + u32v{}) & 255) | twice * u16v(0x1b000300 + u32v{})) ^ BIAS;
            } else if (quad % 5 == 0) {
                fractions[part] = load<u8v>(block + quad / 5 * FV_LINE + part * WIDTH) ^ BIAS;
            } else {
                fractions[part] = triple(fractions[part]);
            }
            use(quad, part, fractions[part]);
        }
    }
}

// Calls use(quad, part, digits). With MASKED, odd quads are left four times too large, which saves their shift.
template <fv_packing P, bool MASKED, class F> FV_INLINE void each_quad(const uint8_t * block, F use) {
    if constexpr (P == FV_1P6BIT) {
        each_fraction<128>(block, [&](int quad, int part, u8v fraction) FV_LAMBDA {
            // Where the next fraction is needed anyway, the carries of making it are the cheaper way to the digit.
            const bool last = quad % 5 == 4 || quad == 15;
            use(quad, part,
                last ? count_above(i8v(fraction), 85 - 128, 170 - 128)
                     : count_carries(i8v(fraction), i8v(triple(fraction))));
        });
    } else {
        u8v fields[PARTS];
        FV_UNROLL
        for (int quad = 0; quad < 16; ++quad) {
            FV_UNROLL
            for (int part = 0; part < PARTS; ++part) {
                if (quad % 4 == 0) {
                    fields[part] = load<u8v>(block + quad / 4 * FV_LINE + part * WIDTH);
                } else if (!MASKED || quad % 2 == 0) {
                    fields[part] = shift_bytes<MASKED ? 4 : 2>(fields[part]);
                }
                use(quad, part, MASKED && quad % 2 ? fields[part] & 12 : fields[part] & 3);
            }
        }
    }
}

FV_INLINE void prefetch_block(const uint8_t * block) {
    FV_UNROLL
    for (int line = 0; line < 4; ++line) {
        prefetch_ahead(block + line * FV_LINE);
    }
}

FV_INLINE void store_outputs(i32v sums, fv_row_scale input, float scale, float * y) {
    store(y, __builtin_convertvector(sums - input.sum, f32v) * (input.step * scale));
}

template <fv_packing P, int INPUTS>
FV_INLINE void strip_dot(const uint8_t * block, const fv_inputs & x, float scale, float * y, size_t y_stride) {
    // Few inputs need extra accumulators to hide the dot product's latency; masking then comes free.
    constexpr int  CHAINS = INPUTS * PARTS == 1 ? 4 : INPUTS * PARTS <= 4 ? 2 : 1;
    constexpr bool MASKED = P == FV_2BIT && CHAINS > 1;

    const size_t cols                = x.cols;
    i32v         sums[INPUTS][PARTS] = {};
    for (size_t col = 0; col < cols;) {
        accumulator acc[INPUTS][PARTS][CHAINS] = {};
        for (const size_t end = span_end(col, cols, MASKED ? NARROW_SPAN / 2 : NARROW_SPAN); col < end;
             col += FV_BLOCK_COLS, block += FV_BLOCK_BYTES<P>) {
            prefetch_block(block);
            each_quad<P, MASKED>(block, [&](int quad, int part, u8v digits) FV_LAMBDA {
                FV_UNROLL
                for (int t = 0; t < INPUTS; ++t) {
                    dot(acc[t][part][quad % CHAINS], digits, splat_quad(x.values + t * cols + col + quad * 4));
                }
            });
        }
        FV_UNROLL
        for (int i = 0; i < INPUTS * PARTS * CHAINS; ++i) {
            const int t = i / (PARTS * CHAINS), part = i / CHAINS % PARTS, chain = i % CHAINS;
            sums[t][part] += widen(acc[t][part][chain]) >> (MASKED && chain % 2 ? 2 : 0);
        }
    }
    FV_UNROLL
    for (int i = 0; i < INPUTS * PARTS; ++i) {
        const int t = i / PARTS, part = i % PARTS;
        store_outputs(sums[t][part], x.scales[t], scale, y + t * y_stride + part * LANES);
    }
}

// Where `dot` takes whole unsigned bytes, 1.6-bit digits need no extracting:
// 256 * digit = 3 * fraction - next fraction, and both sides can be summed on their own.
FV_INLINE void fraction_strip_dot(const uint8_t * block, const fv_inputs & x, float scale, float * y) {
    constexpr int CHAINS = 4 / PARTS;

    accumulator before[PARTS][CHAINS] = {}, after[PARTS][CHAINS] = {};
    for (int col = 0; col < x.cols; col += FV_BLOCK_COLS, block += FV_BLOCK_BYTES<FV_1P6BIT>) {
        prefetch_block(block);
        each_fraction<0>(block, [&](int quad, int part, u8v fraction) FV_LAMBDA {
            const u8v values = splat_quad(x.values + col + quad * 4);
            dot(before[part][quad % CHAINS], fraction, values);
            dot(after[part][quad % CHAINS], triple(fraction), values);
        });
    }
    FV_UNROLL
    for (int part = 0; part < PARTS; ++part) {
        u32v sums = {};
        FV_UNROLL
        for (int chain = 0; chain < CHAINS; ++chain) {
            sums += 3 * u32v(widen(before[part][chain])) - u32v(widen(after[part][chain]));
        }
        store_outputs(i32v(sums) >> 8, x.scales[0], scale, y + part * LANES);
    }
}

// Inputs past what the registers hold read the strip again, from the cache.
constexpr int ONE_PASS_BATCH = PARTS == 1 ? FV_DIRECT_BATCH : FV_DIRECT_BATCH / 2;

template <fv_packing P>
void ternary_dot(const uint8_t * strips, int n_strips, const fv_inputs * inputs, float scale, float * y,
                 size_t y_stride) {
    const fv_inputs all = *inputs;
    for (int strip = 0; strip < n_strips; ++strip, y += FV_STRIP_ROWS) {
        const uint8_t * block = strips + size_t(strip) * (all.cols / FV_BLOCK_COLS) * FV_BLOCK_BYTES<P>;
        for (int t = 0; t < all.count; t += ONE_PASS_BATCH) {
            const int       count = all.count - t < ONE_PASS_BATCH ? all.count - t : ONE_PASS_BATCH;
            const fv_inputs x     = {all.values + size_t(t) * all.cols, all.scales + t, all.cols, count};
            with_constant<ONE_PASS_BATCH>(count, [&](auto some) FV_LAMBDA {
                constexpr int INPUTS = decltype(some)::value;
                if constexpr (P == FV_1P6BIT && INPUTS == 1 && DOT_TAKES_ANY_BYTE) {
                    fraction_strip_dot(block, x, scale, y + t * y_stride);
                } else {
                    strip_dot<P, INPUTS>(block, x, scale, y + t * y_stride, y_stride);
                }
            });
        }
    }
}

template <fv_packing P> void ternary_unpack(const uint8_t * block, int n_strips, int cols, uint8_t * digits) {
    for (int n = n_strips * (cols / FV_BLOCK_COLS); n > 0; --n) {
        prefetch_block(block);
        each_quad<P, false>(block, [&](int quad, int part, u8v value)
                                       FV_LAMBDA { store(digits + quad * FV_LINE + part * WIDTH, value); });
        block += FV_BLOCK_BYTES<P>;
        digits += FV_STRIP_ROWS * FV_BLOCK_COLS;
    }
}

// Multiplies columns [col, end) and calls use(input, vector, sums) for each of the tile's accumulators.
template <int VECTORS, int INPUTS, class F>
FV_INLINE void digit_span(const uint8_t * digits, const fv_inputs & x, size_t col, size_t end, F use) {
    const size_t cols                 = x.cols;
    accumulator  acc[INPUTS][VECTORS] = {};
    do {
        u8v weights[VECTORS];
        FV_UNROLL
        for (int v = 0; v < VECTORS; ++v) {
            weights[v] = load<u8v>(digits + (v / PARTS * cols + col) * FV_STRIP_ROWS + v % PARTS * WIDTH);
        }
        FV_UNROLL
        for (int t = 0; t < INPUTS; ++t) {
            const u8v values = splat_quad(x.values + t * cols + col);
            FV_UNROLL
            for (int v = 0; v < VECTORS; ++v) {
                dot(acc[t][v], weights[v], values);
            }
        }
    } while ((col += 4) < end);
    FV_UNROLL
    for (int i = 0; i < INPUTS * VECTORS; ++i) {
        use(i / VECTORS, i % VECTORS, widen(acc[i / VECTORS][i % VECTORS]));
    }
}

template <int STRIPS, int INPUTS>
void digit_tile(const uint8_t * digits, const fv_inputs x, float scale, float * y, size_t y_stride) {
    constexpr int VECTORS = STRIPS * PARTS;

    i32v   earlier[INPUTS][VECTORS] = {};
    size_t col                      = 0;
    for (; DOT_IS_NARROW && col + NARROW_SPAN < size_t(x.cols); col += NARROW_SPAN) {
        digit_span<VECTORS, INPUTS>(digits, x, col, col + NARROW_SPAN,
                                    [&](int t, int v, i32v sums) FV_LAMBDA { earlier[t][v] += sums; });
    }
    digit_span<VECTORS, INPUTS>(digits, x, col, x.cols, [&](int t, int v, i32v sums) FV_LAMBDA {
        store_outputs(DOT_IS_NARROW ? earlier[t][v] + sums : sums, x.scales[t], scale, y + t * y_stride + v * LANES);
    });
}

void digit_matmul(const uint8_t * digits, int n_strips, const fv_inputs * x, float scale, float * y, size_t y_stride) {
    for (int strip = 0; strip < n_strips;) {
        const bool      whole = n_strips - strip >= TILE_STRIPS;
        const uint8_t * panel = digits + size_t(strip) * FV_STRIP_ROWS * x->cols;
        for (int t = 0; t < x->count; t += TILE_INPUTS) {
            const int       count = x->count - t < TILE_INPUTS ? x->count - t : TILE_INPUTS;
            const fv_inputs tile  = {x->values + size_t(t) * x->cols, x->scales + t, x->cols, count};
            with_constant<TILE_INPUTS>(count, [&](auto inputs) FV_LAMBDA {
                constexpr int INPUTS = decltype(inputs)::value;
                (whole ? digit_tile<TILE_STRIPS, INPUTS>
                       : digit_tile<1, INPUTS>)(panel, tile, scale, y + t * y_stride + strip * FV_STRIP_ROWS, y_stride);
            });
        }
        strip += whole ? TILE_STRIPS : 1;
    }
}

} // namespace
