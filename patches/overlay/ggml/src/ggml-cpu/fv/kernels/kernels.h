// The frozen-vocabulary kernels: one table of functions per instruction set, all reading the same bytes.
// Nothing here depends on ggml, so the kernels can be built, tested and timed alone.
#pragma once

#include "formats.h"

#include <cstddef>
#include <cstdint>

constexpr int FV_LINE          = 64;   // bytes that every layout interleaves over
constexpr int FV_STRIP_ROWS    = 16;   // matrix rows that are multiplied together, and that ternary types interleave
constexpr int FV_BLOCK_COLS    = 64;   // columns in one block of a strip
constexpr int FV_GROUP_TOKENS  = 64;   // tokens interleaved in a group of codes
constexpr int FV_MAX_CODE_BITS = 1024; // keeps the head's 16-bit sums from overflowing
constexpr int FV_DIRECT_BATCH  = 8;    // most inputs that ternary_dot takes
constexpr int FV_DELTA_ROWS    = 8;    // the delta rule takes a multiple of this many rows
constexpr int FV_SOFTMAX_ROWS  = 256;  // most rows that `exponentiate` takes
constexpr int FV_QUERIES       = 4;    // queries that share one read of a half-precision row
constexpr int FV_HALF_MULTIPLE = 16;   // half-precision rows have a multiple of this many values
constexpr int FV_TABLE_BITS    = 6;    // in each half of a table entry, so that four add up within a byte
constexpr int FV_TABLE_BIAS    = 2047; // makes an entry unsigned

// Hardware prefetchers stop at every 4 KB page, which is less than two strips.
constexpr int FV_PREFETCH_BYTES = 8192;

// Constants of the arithmetic that ternary models are trained with.
constexpr float FV_NORM_EPS = 1e-6f;
constexpr float FV_MIN_PEAK = 1e-5f;

constexpr float FV_MIN_BLOCK_PEAK = 1e-20f; // only keeps a block of zeros from dividing by zero

enum fv_activation { FV_GELU, FV_SILU, FV_SQUARED_RELU };

enum fv_packing { FV_2BIT, FV_1P6BIT };

template <fv_packing P> constexpr int FV_BLOCK_BYTES = P == FV_2BIT ? 256 : 208;

struct fv_row_scale {
    float   step;
    int32_t sum; // of the row's int8 values: removes the +1 that weights are stored with
};

// Quantised input rows, `cols` apart. Values lie in [-127, 127].
struct fv_inputs {
    const int8_t *       values;
    const fv_row_scale * scales;
    int                  cols;
    int                  count;
};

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

// Rows `index[0..count)` of a half-precision matrix, of which `length` values are read.
struct fv_half_rows {
    const uint16_t * base;
    size_t           stride;
    const int32_t *  index;
    int              count;
    int              length;

    const fv_half_rows * next; // the rows that will be read after these, to be fetched early; or null
};

// y[input * y_stride + row] = (weights . input) * step * scale
using fv_ternary_matmul = void (*)(const uint8_t * weights, int n_strips, const fv_inputs * x, float scale, float * y,
                                   size_t y_stride);

constexpr int FV_LOOKUP_INPUTS    = 32; // most inputs that a lookup takes, and what it always costs
constexpr int FV_LOOKUP_COLS      = 16; // columns in one pass over the rows
constexpr int FV_LOOKUP_ROW_BYTES = 6 * FV_LOOKUP_INPUTS;

// Rows of one matrix, by their index.
struct fv_lookup_rows {
    const uint16_t * index;
    size_t           index_stride;
    int              count;
    float            scale;
};

// The results of digit_matmul, from tables of the inputs' sums. Making the tables pays only over many rows.
struct fv_lookup {
    // Names each four weights by their entry in a table: [pass][row][4], with passes `index_stride` apart.
    void (*index[2])(const uint8_t * strips, int n_strips, int cols, uint16_t * index, size_t index_stride);
    // The parts share the tables, and follow each other in y. `scratch` is line-aligned, with FV_LOOKUP_ROW_BYTES a
    // row.
    void (*matmul)(const fv_lookup_rows * parts, int n_parts, const fv_inputs * x, float * y, size_t y_stride,
                   void * scratch);
};

constexpr int FV_MATMUL_INPUTS        = 180; // most inputs in a task, and a multiple of every tile
constexpr int FV_MATMUL_SCRATCH_BYTES = 256 * 1024;

// y[input * y_stride + row] = row . input, for a format of FV_FORMATS.
struct fv_matmul_task {
    const uint8_t * rows;
    size_t          row_stride;
    int             n_rows; // whole strips
    int             n_blocks;
    const uint8_t * inputs; // as `encode` wrote them
    size_t          input_stride;
    int             n_inputs;
    float *         y;
    size_t          y_stride;
    void *          scratch; // line-aligned, and unused for one input
};

// Formats with the same `encode` can share their inputs.
struct fv_matmul_kernels {
    int input_bytes; // for each block
    void (*encode)(const float * x, int n_blocks, void * encoded);
    void (*multiply)(const fv_matmul_task * task);
};

struct fv_matmul_table {
    fv_matmul_kernels of[FV_N_FORMATS];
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

    // y = x / rms(x) * weight + residual; either may be null
    void (*rms_norm)(const float * x, const float * weight, const float * residual, float eps, int n, float * y);
    // A norm with no weight if asked for, then one int8 step for the row; zero-fills up to `cols`.
    fv_row_scale (*quantize)(const float * x, int n, bool with_norm, int cols, int8_t * q);
    // y = activation(gate) * up
    void (*gate_mul[3])(const float * gate, const float * up, int n, float * y);
    // RoPE on values i and i + n/2. `table` holds n/2 cosines, then n/2 sines.
    void (*rope_halves)(const float * x, const float * table, int n, float * y);
    // RoPE on neighbours. `table` holds a cosine and a sine for each pair.
    void (*rope_pairs)(const float * x, const float * table, int n, float * y);
    void (*to_half)(const float * x, int n, uint16_t * y);
    // The normalised Walsh-Hadamard transform. `n` is a power of two, and at least FV_HALF_MULTIPLE.
    void (*hadamard)(const float * x, int n, float * y);

    // Straight from packed strips, for up to FV_DIRECT_BATCH inputs.
    fv_ternary_matmul ternary_dot[2];
    int               one_pass_batch; // most inputs that it takes without extracting the digits again
    // Larger batches unpack once to a byte per weight, [strip][col / 4][row][col % 4], and multiply that.
    void (*ternary_unpack[2])(const uint8_t * strips, int n_strips, int cols, uint8_t * digits);
    fv_ternary_matmul digit_matmul;

    // Whole groups of logits. `prior` may be null.
    void (*code_logits)(const uint8_t * groups, int n_groups, int code_bytes, const fv_code_query * query,
                        const int16_t * prior, float prior_step, float * logits);
    // For whole groups, with estimate = value * scale + prior + offset:
    // value = estimate + lift * spread, and key = estimate + reach * spread.
    void (*index_estimates)(const fv_estimate_terms * terms, int n, float * values, float * keys);
    // Lists, in any order, those of `n` tokens from `first` whose keys lie in [low, high). Returns how many.
    int (*index_select)(const float * keys, int first, int n, float low, float high, int32_t * tokens);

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

    // Null unless it beats digit_matmul.
    const fv_lookup * lookup;

    fv_matmul_table matmul;
};

extern "C" {

extern const fv_kernels fv_kernels_scalar;

// The variants this build holds and this CPU runs, best first and ending in the scalar one; null past the end.
const fv_kernels * fv_kernels_supported(int index);

// The variant that the environment variable FV_KERNEL names, or else the best; null if that one cannot run.
// FV_KERNEL=ggml gives the best too, for the operations that ggml lacks.
const fv_kernels * fv_kernels_selected();

// Prepares logit = code . query / sqrt(bits) + offset.
void fv_prepare_code_query(const float * query, int bits, float offset, fv_code_query * out);

// Writes one token's code as +1 and -1.
void fv_expand_code(const uint8_t * groups, int bits, int token, float * signs);
}
