// The kernels: one table of functions for each instruction set, all reading the same bytes.
// Nothing here links with ggml, so the kernels can be built, tested and timed alone.
#pragma once

#include "matmul.h"

constexpr int FV_GROUP_TOKENS  = 64;   // tokens interleaved in a group of codes
constexpr int FV_MAX_CODE_BITS = 1024; // keeps the head's 16-bit sums from overflowing
constexpr int FV_MOST_DEPTH    = 6;    // planes of a residual, so that its levels fit a byte
constexpr int FV_DELTA_ROWS    = 8;    // the delta rule takes a multiple of this many rows
constexpr int FV_SOFTMAX_ROWS  = 256;  // most rows that `exponentiate` takes
constexpr int FV_QUERIES       = 4;    // queries that share one read of a half-precision row
constexpr int FV_HALF_MULTIPLE = 16;   // half-precision rows have a multiple of this many values
constexpr int FV_TABLE_BITS    = 6;    // in each half of a table entry, so that four add up within a byte
constexpr int FV_TABLE_BIAS    = 2047; // makes an entry unsigned

// Hardware prefetchers stop at every 4 KB page, which is less than two strips.
constexpr int FV_PREFETCH_BYTES = 8192;

// What a CPU has, as a sum.
enum fv_feature {
    FV_CPU_AVX2        = 1, // with FMA and F16C
    FV_CPU_AVX_VNNI    = 2,
    FV_CPU_AVX512      = 4,
    FV_CPU_AVX512_VNNI = 8,
    FV_CPU_AVX512_VBMI = 16,
    FV_CPU_NEON        = 32,
    FV_CPU_DOTPROD     = 64,
    FV_CPU_I8MM        = 128,
};

enum fv_activation { FV_GELU, FV_SILU, FV_SQUARED_RELU };

// For each code byte: signed sums of the query over its low and high nibble, whole and split into two halves.
struct alignas(FV_LINE) fv_code_query {
    uint8_t  tables[FV_MAX_CODE_BITS / 8][2][2][16]; // [byte][nibble][low half, high half][nibble value]
    uint16_t whole[FV_MAX_CODE_BITS / 8][2][16];
    float    step;
    float    offset;
};

// What a code index adds to the codes' products, for some tokens.
struct fv_estimate_terms {
    const float *    prior;
    const uint16_t * scale;
    const uint16_t * spread;
    float            offset;
    float            lift;
    float            reach;
};

// What makes a frozen head's products into logits, for some tokens.
struct fv_residual_terms {
    const float *    prior;
    const uint16_t * code_scale;
    const uint16_t * steps;
    float            offset;
};

// Rows `index[0..count)` of a half-precision matrix, of which `length` values are read.
struct fv_half_rows {
    const uint16_t * base;
    size_t           stride;
    const int32_t *  index;
    int              count;
    int              length;

    const fv_half_rows * next; // the rows that will be read after these, to be fetched early; or null
};

// One head of one token. `value` has an entry for each row of the state that is given.
struct fv_delta_token {
    const float * query;
    const float * key;
    const float * value;
    float         decay;
    float         beta;
    float         scale;
};

// No kernel's result for one input depends on what else is in the batch or on how work is split.
struct fv_kernels {
    const char * name;
    int          features; // that the CPU must have

    // y = x / rms(x) * weight + residual; either may be null
    void (*rms_norm)(const float * x, const float * weight, const float * residual, float eps, int n, float * y);
    // y = activation(gate) * up
    void (*gate_mul[3])(const float * gate, const float * up, int n, float * y);
    // RoPE on values i and i + n/2. `table` holds n/2 cosines, then n/2 sines.
    void (*rope_halves)(const float * x, const float * table, int n, float * y);
    // RoPE on neighbours. `table` holds a cosine and a sine for each pair.
    void (*rope_pairs)(const float * x, const float * table, int n, float * y);
    void (*to_half)(const float * x, int n, uint16_t * y);
    // The normalised Walsh-Hadamard transform. `n` is a power of two, and at least FV_HALF_MULTIPLE.
    void (*hadamard)(const float * x, int n, float * y);

    // Whole groups of logits. `prior` may be null.
    void (*code_logits)(const uint8_t * groups, int n_groups, int code_bytes, const fv_code_query * query,
                        const int16_t * prior, float prior_step, float * logits);
    // For whole groups, with estimate = value * scale + prior + offset:
    // value = estimate + lift * spread, and key = estimate + reach * spread.
    void (*index_estimates)(const fv_estimate_terms * terms, int n, float * values, float * keys);
    // Lists, in any order, those of `n` tokens from `first` whose keys lie in [low, high). Returns how many.
    int (*index_select)(const float * keys, int first, int n, float low, float high, int32_t * tokens);

    // The levels of one row, whose `n` values are a multiple of 32.
    void (*decode_residual)(const uint8_t * planes, int depth, int n, int8_t * levels);
    // For whole strips: logit = prior + offset + scan * code_scale + dot * step. `logits` may be `scans`.
    void (*residual_logits)(const fv_residual_terms * terms, int n, const float * scans, const float * dots,
                            float * logits);

    // Scores and weights are laid out [row][FV_QUERIES], in whole lines.
    void (*half_dot)(const fv_half_rows * rows, const float * queries, size_t query_stride, int n_queries,
                     float * scores);
    // score = cap * tanh(score)
    void (*soft_cap)(float * scores, int n_rows, float cap);
    // score = exp(score - peak), with each query's own peak and total. Scores of minus infinity change no bit of
    // either.
    void (*exponentiate)(float * scores, int n_rows, float * peaks, float * totals);
    void (*half_mix)(const fv_half_rows * rows, const float * weights, int n_queries, float * y, size_t y_stride);
    // y = y * y_weight + x * x_weight
    void (*blend)(const float * x, float x_weight, float y_weight, int n, float * y);
    void (*q8_0_to_half)(const uint8_t * blocks, int n, uint16_t * y);

    // y[i] = the sum over the taps of columns[tap][i] * weights[tap * n + i]
    void (*convolve)(const float * const * columns, const float * weights, int n_taps, int n, float * y);
    // For each row of the state: to = from * decay + key * beta * (value - from * decay . key), and
    // y = to . query * scale. `size` is a multiple of FV_HALF_MULTIPLE, and `to` may be `from`.
    void (*delta_rule)(const fv_delta_token * token, int n_rows, int size, const float * from, float * to, float * y);

    // A plain read of whole lines, as the limit that benchmarks compare against. Returns their 32-bit sum.
    uint32_t (*read)(const uint8_t * data, size_t n_lines);

    const fv_matmul_kernels * formats;
    int                       n_formats;
};

extern "C" {

extern const fv_kernels fv_kernels_scalar;

// The variants that this build holds and such a CPU runs, best first and ending in the scalar one; null past the end.
const fv_kernels * fv_kernels_supported(int features, int index);

// Null if no format has that type of ggml's.
const fv_matmul_kernels * fv_find_format(const fv_kernels * kernels, int type);

// Prepares logit = code . query / sqrt(bits) + offset.
void fv_prepare_code_query(const float * query, int bits, float offset, fv_code_query * out);

// Writes one token's code as +size and -size.
void fv_expand_code(const uint8_t * groups, int bits, int token, float size, float * signs);
}
