// A matrix in a format of FV_FORMATS, and how any of its rows are multiplied.
#pragma once

#include "op.h"

namespace fv {

struct matrix {
    const fv_matmul_kernels * kernels = nullptr;

    const uint8_t * rows        = nullptr;
    size_t          row_stride  = 0;
    size_t          row_bytes   = 0;
    size_t          input_bytes = 0; // between two encoded inputs
    int             n_blocks    = 0;

    matrix() = default;

    matrix(int format, int64_t n_cols, const void * data, size_t stride)
        : kernels(&selected_kernels().matmul.of[format]), rows(static_cast<const uint8_t *>(data)), row_stride(stride),
          n_blocks(int(n_cols) / FV_FORMATS[format].block_cols) {
        row_bytes = size_t(n_blocks) * FV_FORMATS[format].block_bytes;
        // An odd number of lines keeps a tile's inputs out of each other's cache sets.
        input_bytes = size_t(ceil_div(size_t(n_blocks) * kernels->input_bytes, FV_LINE) | 1) * FV_LINE;
    }

    explicit matrix(const ggml_tensor * weights)
        : matrix(fv_find_format(weights->type), weights->ne[0], weights->data, weights->nb[1]) {}

    void encode(const float * x, uint8_t * to) const { kernels->encode(x, n_blocks, to); }
};

// The kernels take whole strips of rows at one stride, so any others are first copied into a strip.
class multiplier {
  public:
    // `copied_row_bytes` is 0 if no rows will need copying.
    multiplier(scratch & memory, int most_inputs, size_t copied_row_bytes)
        : kernel_scratch(memory.own<uint8_t>(most_inputs > 1 ? FV_MATMUL_SCRATCH_BYTES : 0)),
          strip(memory.own<uint8_t>(FV_STRIP_ROWS * copied_row_bytes)),
          strip_results(
              memory.own<float>(copied_row_bytes ? FV_STRIP_ROWS * std::min(most_inputs, FV_MATMUL_INPUTS) : 0)) {}

    void consecutive(const matrix & weights, int first, int n_rows, const uint8_t * inputs, int n_inputs, float * y,
                     size_t y_stride) const {
        const int            whole = n_rows / FV_STRIP_ROWS * FV_STRIP_ROWS;
        const fv_matmul_task task  = {weights.rows + first * weights.row_stride,
                                      weights.row_stride,
                                      whole,
                                      weights.n_blocks,
                                      inputs,
                                      weights.input_bytes,
                                      n_inputs,
                                      y,
                                      y_stride,
                                      kernel_scratch};
        weights.kernels->multiply(&task);
        if (whole < n_rows) {
            for (int r = whole; r < n_rows; ++r) {
                copy_row(weights, first + r, r - whole);
            }
            multiply_strip(weights, n_rows - whole, inputs, n_inputs, y + whole, y_stride);
        }
    }

    // For one input.
    void listed(const matrix & weights, const int32_t * rows, int n_rows, const uint8_t * input, float * y) const {
        for (int r = -ROWS_AHEAD; r < n_rows; ++r) {
            if (r + ROWS_AHEAD < n_rows) {
                fetch(weights.rows, weights.row_bytes, rows[r + ROWS_AHEAD] * weights.row_stride);
            }
            if (r < 0) {
                continue;
            }
            const int place = r % FV_STRIP_ROWS;
            copy_row(weights, rows[r], place);
            if (place + 1 == FV_STRIP_ROWS || r + 1 == n_rows) {
                multiply_strip(weights, place + 1, input, 1, y + r - place, 0);
            }
        }
    }

  private:
    static constexpr int ROWS_AHEAD = 8;

    uint8_t * kernel_scratch;
    uint8_t * strip;
    float *   strip_results;

    void copy_row(const matrix & weights, int from, int to) const {
        std::memcpy(strip + to * weights.row_bytes, weights.rows + from * weights.row_stride, weights.row_bytes);
    }

    void multiply_strip(const matrix & weights, int n_rows, const uint8_t * inputs, int n_inputs, float * y,
                        size_t y_stride) const {
        std::memset(strip + n_rows * weights.row_bytes, 0, (FV_STRIP_ROWS - n_rows) * weights.row_bytes);
        const fv_matmul_task task = {strip,         weights.row_bytes,   FV_STRIP_ROWS, weights.n_blocks,
                                     inputs,        weights.input_bytes, n_inputs,      strip_results,
                                     FV_STRIP_ROWS, kernel_scratch};
        weights.kernels->multiply(&task);
        for (int t = 0; t < n_inputs; ++t) {
            std::copy_n(strip_results + t * FV_STRIP_ROWS, n_rows, y + t * y_stride);
        }
    }
};

} // namespace fv
