// What the kernels offer for each format of weights. formats/ has one file for each.
#pragma once

#include <cstddef>
#include <cstdint>

constexpr int FV_LINE          = 64;  // bytes that every layout interleaves over
constexpr int FV_STRIP_ROWS    = 16;  // matrix rows that are multiplied together
constexpr int FV_MATMUL_INPUTS = 180; // most inputs in a task, and a multiple of every tile

constexpr float FV_MIN_ROW_PEAK   = 1e-5f;  // of the arithmetic that ternary models are trained with
constexpr float FV_MIN_BLOCK_PEAK = 1e-20f; // only keeps a block of zeros from dividing by zero

// Where each group of an input's block has its own multiplier of the step, the largest has this one.
constexpr int FV_INPUT_MULTIPLIER = 8192;

constexpr int FV_SIGNED_BYTES = -1; // the type of a format that ggml does not have

struct fv_format {
    int          type; // ggml's id
    const char * name;
    int          block_cols; // 1 for floats
    int          block_bytes;
    bool         has_strips = false; // a strip's rows are interleaved, and the file pads them and the columns
};

// y[input * y_stride + row] = row . input
struct fv_matmul_task {
    const uint8_t * rows;
    size_t          row_stride;
    int             n_rows; // whole strips
    int             n_cols;
    float           scale;  // of the whole matrix, for a format whose blocks have none
    const uint8_t * inputs; // as `encode` wrote them
    size_t          input_stride;
    int             n_inputs;
    float *         y;
    size_t          y_stride;
    void *          scratch; // line-aligned, and unused for one input
};

constexpr int FV_LOOKUP_INPUTS    = 32; // most inputs that a lookup takes, and what it always costs
constexpr int FV_LOOKUP_ROW_BYTES = 10 * FV_LOOKUP_INPUTS;

// A matrix as the entries that its weights name in tables of an input's sums.
struct fv_lookup_entries {
    uint8_t * data;
    int       n_rows;
};

struct fv_lookup_rows {
    fv_lookup_entries entries;
    int               first;
    int               count;
    float *           y;
    size_t            y_stride;
};

// Gives the bits that `multiply` does, from tables. Making them pays only over many rows.
struct fv_lookup {
    size_t (*row_bytes)(int n_cols);
    // For the task's rows, which start at row `first`. False if some weight has no entry.
    bool (*find_entries)(const fv_matmul_task * task, fv_lookup_entries entries, int first);
    // The parts share the task's inputs and the tables. Its scratch has FV_LOOKUP_ROW_BYTES for each of their rows.
    void (*multiply)(const fv_matmul_task * task, const fv_lookup_rows * parts, int n_parts);
};

// Formats with the same `encode` can share their inputs.
struct fv_matmul_kernels {
    fv_format format;

    size_t (*input_bytes)(int n_cols);
    size_t (*scratch_bytes)(int n_cols);
    void (*encode)(const float * x, int n_cols, void * encoded);
    void (*multiply)(const fv_matmul_task * task);

    const fv_lookup * lookup; // null unless it may beat `multiply`
};
