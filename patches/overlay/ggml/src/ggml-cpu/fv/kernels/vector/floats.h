// The matmul of f32, f16 and bf16 rows. Each output has one vector of sums, in any tile, so the batch changes no bit.
#pragma once

#include "rows.h"

namespace {

constexpr int FLOAT_ROWS = 4; // that sum_each finishes together

template <class Format, int INPUTS, bool FETCHES>
FV_OUT_OF_LINE void float_tile(const fv_matmul_task & task, int first_row, int first_input) {
    constexpr int BYTES = Format::FORMAT.block_bytes;

    const size_t    stride = task.row_stride, input_stride = task.input_stride / sizeof(float), cols = task.n_cols;
    const uint8_t * rows   = task.rows + first_row * stride;
    const float *   inputs = reinterpret_cast<const float *>(task.inputs) + first_input * input_stride;

    f32v       sums[INPUTS][FLOAT_ROWS] = {};
    const auto add                      = [&](auto values_of, auto weights_of) FV_LAMBDA {
        f32v values[INPUTS];
        FV_UNROLL
        for (int t = 0; t < INPUTS; ++t) {
            values[t] = values_of(inputs + t * input_stride);
        }
        FV_UNROLL
        for (int r = 0; r < FLOAT_ROWS; ++r) {
            f32v weights = weights_of(rows + r * stride);
            keep_in_register(weights);
            FV_UNROLL
            for (int t = 0; t < INPUTS; ++t) {
                sums[t][r] = multiply_add(weights, values[t], sums[t][r]);
            }
        }
    };
    size_t col = 0;
    for (; col + LANES <= cols; col += LANES) {
        FV_UNROLL
        for (int at = 0; at < (FETCHES ? FLOAT_ROWS * LANES * BYTES : 0); at += FV_LINE) {
            prefetch(rows, FLOAT_ROWS * (stride + col * BYTES) + FV_PREFETCH_BYTES / 2 + at);
        }
        add([&](const float * x) FV_LAMBDA { return load<f32v>(x + col); },
            [&](const uint8_t * row) FV_LAMBDA { return Format::load_weights(row + col * BYTES); });
    }
    if (col < cols) {
        add([&](const float * x) FV_LAMBDA { return row_part<false>{int(col), int(cols - col)}.get(x); },
            [&](const uint8_t * row) FV_LAMBDA {
                alignas(WIDTH) uint8_t padded[LANES * BYTES] = {};
                std::memcpy(padded, row + col * BYTES, (cols - col) * BYTES);
                return Format::load_weights(padded);
            });
    }
    FV_UNROLL
    for (int t = 0; t < INPUTS; ++t) {
        sum_each(sums[t][0], sums[t][1], sums[t][2], sums[t][3],
                 task.y + (first_input + t) * task.y_stride + first_row);
    }
}

template <class Format> void multiply_floats(const fv_matmul_task * task) {
    for (int t = 0; t < task->n_inputs; t += FLOAT_TILE) {
        with_constant<FLOAT_TILE>(smaller(FLOAT_TILE, task->n_inputs - t), [&](auto count) FV_LAMBDA {
            constexpr int INPUTS = decltype(count)::value;
            for (int r = 0; r < task->n_rows; r += FLOAT_ROWS) {
                (t == 0 ? float_tile<Format, INPUTS, true> : float_tile<Format, INPUTS, false>)(*task, r, t);
            }
        });
    }
}

void copy_floats(const float * x, int n, void * encoded) {
    std::memcpy(encoded, x, n * sizeof(float));
}

} // namespace
