// A matrix in any format, and how any of its rows are multiplied.
#pragma once

#include "op.h"

namespace fv {

struct matrix {
    const fv_matmul_kernels * kernels = nullptr;

    const uint8_t * rows       = nullptr;
    size_t          row_stride = 0;
    int             n_cols     = 0;
    float           scale      = 1;

    size_t input_bytes = 0; // between two encoded inputs

    matrix() = default;

    matrix(const fv_matmul_kernels * kernels, int64_t n_cols, const void * data, size_t stride, float scale = 1)
        : kernels(kernels), rows(static_cast<const uint8_t *>(data)), row_stride(stride), n_cols(int(n_cols)),
          scale(scale),
          // An odd number of lines keeps a tile's inputs out of each other's cache sets.
          input_bytes(size_t(ceil_div(kernels->input_bytes(int(n_cols)), FV_LINE) | 1) * FV_LINE) {}

    size_t row_bytes() const {
        return size_t(ceil_div(n_cols, kernels->format.block_cols)) * kernels->format.block_bytes;
    }

    void encode(const float * x, uint8_t * to) const { kernels->encode(x, n_cols, to); }
};

// Some encoded inputs, and where their results go.
struct operands {
    const uint8_t * inputs;
    int             n_inputs;
    float *         y;
    size_t          y_stride;
};

// The kernels take whole strips of rows at one stride, so any others are first copied into a strip.
class multiplier {
  public:
    struct needs {
        size_t scratch_bytes    = 0;
        size_t copied_row_bytes = 0;

        void add(const matrix & weights, int most_inputs, bool has_odd_rows) {
            scratch_bytes =
                std::max(scratch_bytes, most_inputs > 1 ? weights.kernels->scratch_bytes(weights.n_cols) : 0);
            copied_row_bytes = std::max(copied_row_bytes, has_odd_rows ? weights.row_bytes() : 0);
        }
    };

    multiplier(scratch & memory, int most_inputs, needs most)
        : kernel_scratch(memory.own<uint8_t>(most.scratch_bytes)),
          strip(memory.own<uint8_t>(FV_STRIP_ROWS * most.copied_row_bytes)),
          strip_results(
              memory.own<float>(most.copied_row_bytes ? FV_STRIP_ROWS * std::min(most_inputs, FV_MATMUL_INPUTS) : 0)) {}

    // For one matrix, and any of its rows.
    multiplier(scratch & memory, int most_inputs, const matrix & weights)
        : multiplier(memory, most_inputs, needs_of(weights, most_inputs)) {}

    void consecutive(const matrix & weights, int first, int n_rows, operands with) const {
        const int       whole = n_rows / FV_STRIP_ROWS * FV_STRIP_ROWS;
        const uint8_t * rows  = weights.rows + first * weights.row_stride;
        multiply(weights, rows, weights.row_stride, whole, with);

        with.y += whole;
        if (whole < n_rows && weights.kernels->format.has_strips) {
            multiply_part(weights, rows + whole * weights.row_stride, weights.row_stride, n_rows - whole, with);
        } else if (whole < n_rows) {
            for (int r = whole; r < n_rows; ++r) {
                copy_row(weights, first + r, r - whole);
            }
            multiply_copied(weights, n_rows - whole, with);
        }
    }

    // For one input, and a format without strips.
    void listed(const matrix & weights, const int32_t * rows, int n_rows, const uint8_t * input, float * y) const {
        for (int r = -ROWS_AHEAD; r < n_rows; ++r) {
            if (r + ROWS_AHEAD < n_rows) {
                fetch(weights.rows, weights.row_stride, rows[r + ROWS_AHEAD] * weights.row_stride);
            }
            if (r < 0) {
                continue;
            }
            const int place = r % FV_STRIP_ROWS;
            copy_row(weights, rows[r], place);
            if (place + 1 == FV_STRIP_ROWS || r + 1 == n_rows) {
                multiply_copied(weights, place + 1, {input, 1, y + r - place, 0});
            }
        }
    }

  private:
    static constexpr int ROWS_AHEAD = 8;

    uint8_t * kernel_scratch;
    uint8_t * strip;
    float *   strip_results;

    static needs needs_of(const matrix & weights, int most_inputs) {
        needs found;
        if (weights.kernels) {
            found.add(weights, most_inputs, true);
        }
        return found;
    }

    void multiply(const matrix & weights, const uint8_t * rows, size_t stride, int n_rows, operands with) const {
        const fv_matmul_task task = {
            rows,          stride, n_rows,        weights.n_cols, weights.scale, with.inputs, weights.input_bytes,
            with.n_inputs, with.y, with.y_stride, kernel_scratch};
        weights.kernels->multiply(&task);
    }

    // Of a whole strip, only so many rows have somewhere to go.
    void multiply_part(const matrix & weights, const uint8_t * rows, size_t stride, int n_rows, operands with) const {
        multiply(weights, rows, stride, FV_STRIP_ROWS, {with.inputs, with.n_inputs, strip_results, FV_STRIP_ROWS});
        for (int t = 0; t < with.n_inputs; ++t) {
            std::copy_n(strip_results + t * FV_STRIP_ROWS, n_rows, with.y + t * with.y_stride);
        }
    }

    void copy_row(const matrix & weights, int from, int to) const {
        const size_t n_bytes = weights.row_bytes();
        std::memcpy(strip + to * n_bytes, weights.rows + from * weights.row_stride, n_bytes);
    }

    void multiply_copied(const matrix & weights, int n_rows, operands with) const {
        const size_t n_bytes = weights.row_bytes();
        std::memset(strip + n_rows * n_bytes, 0, (FV_STRIP_ROWS - n_rows) * n_bytes);
        multiply_part(weights, strip, n_bytes, n_rows, with);
    }
};

} // namespace fv
