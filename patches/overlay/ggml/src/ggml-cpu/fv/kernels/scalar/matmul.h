// The plain twin of every format's matmul. It decodes one weight at a time.
#pragma once

#include "../formats/format.h"

#include <algorithm>
#include <numeric>

namespace {

template <size_t BYTES> size_t bytes_each(int n_cols) {
    return BYTES * n_cols;
}

// Inputs are kept as the floats that they are rounded to.
template <int COLS, int GROUPS, int RUN> void encode_blocks(const float * x, int n_cols, void * encoded) {
    for (int first = 0; first < n_cols; first += COLS) {
        float peaks[GROUPS] = {};
        for (int i = 0; i < COLS; ++i) {
            peaks[i / RUN % GROUPS] = std::max(peaks[i / RUN % GROUPS], std::fabs(x[first + i]));
        }
        const float peak = std::max(*std::max_element(peaks, peaks + GROUPS), FV_MIN_BLOCK_PEAK);
        for (int i = 0; i < COLS; ++i) {
            const float multiplier = std::max(std::ceil(peaks[i / RUN % GROUPS] / peak * FV_INPUT_MULTIPLIER), 1.0f);
            const float per_step   = 127 / peak * (GROUPS > 1 ? FV_INPUT_MULTIPLIER / multiplier : 1);

            static_cast<float *>(encoded)[first + i] = std::nearbyint(x[first + i] * per_step) / per_step;
        }
    }
}

void copy_floats(const float * x, int n_cols, void * encoded) {
    std::copy_n(x, n_cols, static_cast<float *>(encoded));
}

template <class Format> void multiply_rows(const fv_matmul_task * task) {
    constexpr int COLS = Format::FORMAT.block_cols;
    for (int r = 0; r < task->n_rows; ++r) {
        double sums[FV_MATMUL_INPUTS];
        std::fill_n(sums, task->n_inputs, 0.0);
        for (int first = 0; first < task->n_cols; first += COLS) {
            const uint8_t * block = task->rows + r * task->row_stride + first / COLS * Format::FORMAT.block_bytes;

            double weights[COLS];
            for (int i = 0; i < COLS; ++i) {
                if constexpr (COLS == 1) {
                    weights[i] = Format::weight(block);
                } else {
                    weights[i] = Format::weight(block, i);
                }
            }
            for (int t = 0; t < task->n_inputs; ++t) {
                const auto * x = reinterpret_cast<const float *>(task->inputs + t * task->input_stride);
                sums[t] += std::inner_product(weights, weights + COLS, x + first, 0.0);
            }
        }
        for (int t = 0; t < task->n_inputs; ++t) {
            task->y[t * task->y_stride + r] = float(sums[t]);
        }
    }
}

template <class Format> constexpr fv_matmul_kernels kernels_of(float_format) {
    return {Format::FORMAT, bytes_each<sizeof(float)>, bytes_each<0>, copy_floats, multiply_rows<Format>, nullptr};
}

template <class Format> constexpr fv_matmul_kernels kernels_of(block_format) {
    constexpr auto encode = encode_blocks<Format::FORMAT.block_cols, Format::INPUT_GROUPS, Format::INPUT_RUN>;
    return {Format::FORMAT, bytes_each<sizeof(float)>, bytes_each<0>, encode, multiply_rows<Format>, nullptr};
}

// One step for the whole row, and then its int8 values.
size_t row_input_bytes(int n_cols) {
    return sizeof(float) + n_cols;
}

void encode_row(const float * x, int n_cols, void * encoded) {
    float peak = FV_MIN_ROW_PEAK;
    for (int i = 0; i < n_cols; ++i) {
        peak = std::max(peak, std::fabs(x[i]));
    }
    const float step = peak / 127;
    std::memcpy(encoded, &step, sizeof step);
    std::transform(x, x + n_cols, static_cast<int8_t *>(encoded) + sizeof step,
                   [&](float value) { return int8_t(std::lrint(value * (1 / step))); });
}

template <class Format> void multiply_strips(const fv_matmul_task * task) {
    constexpr int COLS = Format::STRIP_COLS, BLOCK_BYTES = FV_STRIP_ROWS * Format::FORMAT.block_bytes;
    for (int r = 0; r < task->n_rows; ++r) {
        const uint8_t * strip = task->rows + (r - r % FV_STRIP_ROWS) * task->row_stride;

        int32_t sums[FV_MATMUL_INPUTS];
        std::fill_n(sums, task->n_inputs, 0);
        for (int col = 0; col < task->n_cols; ++col) {
            const int weight = Format::digit(strip + col / COLS * BLOCK_BYTES, r % FV_STRIP_ROWS, col % COLS) - 1;
            for (int t = 0; t < task->n_inputs; ++t) {
                sums[t] += weight * int8_t(task->inputs[t * task->input_stride + sizeof(float) + col]);
            }
        }
        for (int t = 0; t < task->n_inputs; ++t) {
            float step;
            std::memcpy(&step, task->inputs + t * task->input_stride, sizeof step);
            task->y[t * task->y_stride + r] = float(sums[t]) * (step * task->scale);
        }
    }
}

template <class Format> constexpr fv_matmul_kernels kernels_of(strip_format) {
    return {Format::FORMAT, row_input_bytes, bytes_each<0>, encode_row, multiply_strips<Format>, nullptr};
}

} // namespace
