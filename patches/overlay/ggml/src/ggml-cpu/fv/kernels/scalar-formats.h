// The plain twin of every format's matmul. It decodes one weight at a time, as the format's definition reads.
#pragma once

#include "kernels.h"
#include "scalar-halves.h"

#include <algorithm>
#include <numeric>

namespace {

float half_at(const uint8_t * bytes) {
    return float_of(uint16_t(bytes[0] | bytes[1] << 8));
}

// A weight is scale * integer + minimum.
struct decoded_weight {
    int   integer;
    float minimum = 0;
};

int nibble_at(const uint8_t * bytes, int run, int col) {
    return bytes[col / (2 * run) * run + col % run] >> (col / run % 2 * 4) & 15;
}

// Of base-3 fractions in a run of bytes.
int digit_in_run(const uint8_t * bytes, int run, int col) {
    static const int powers[5] = {1, 3, 9, 27, 81};
    return (bytes[col % run] * powers[col / run] & 255) * 3 >> 8;
}

// Q4_K and Q5_K hold eight multipliers (`kind` 0) and eight minimums (1) in twelve bytes.
int six_bits(const uint8_t * bytes, int kind, int group) {
    const int own = bytes[4 * kind + group % 4];
    return group < 4 ? own & 63 : (bytes[4 + group] >> 4 * kind & 15) + (own >> 6) * 16;
}

decoded_weight decode_k(const uint8_t * block, int col, int code) {
    return {six_bits(block + 4, 0, col / 32) * code, -half_at(block + 2) * float(six_bits(block + 4, 1, col / 32))};
}

template <fv_type TYPE> decoded_weight decode(const uint8_t * block, int col) {
    switch (TYPE) {
    case FV_Q8_0: return {int8_t(block[2 + col])};
    case FV_Q4_0: return {nibble_at(block + 2, 16, col) - 8};
    case FV_Q5_0: return {nibble_at(block + 6, 16, col) + (block[2 + col / 8] >> col % 8 & 1) * 16 - 16};
    case FV_IQ4_NL: return {FV_IQ4_WEIGHTS[nibble_at(block + 2, 16, col)]};
    case FV_Q4_K: return decode_k(block, col, nibble_at(block + 16, 32, col));
    case FV_Q5_K:
        return decode_k(block, col, nibble_at(block + 48, 32, col) + (block[16 + col % 32] >> col / 32 & 1) * 16);
    case FV_Q6_K: {
        const int high = block[128 + col / 128 * 32 + col % 32] >> (col / 32 % 4 * 2) & 3;
        return {int8_t(block[192 + col / 16]) * (nibble_at(block, 64, col) + high * 16 - 32)};
    }
    case FV_Q1_0: return {block[2 + col / 8] >> col % 8 & 1 ? 1 : -1};
    case FV_Q2_0:
    case FV_PQ2_0: return {(block[2 + col / 4] >> (col % 4 * 2) & 3) - 1};
    case FV_TQ2_0: return {(block[col / 128 * 32 + col % 32] >> (col / 32 % 4 * 2) & 3) - 1};
    case FV_TQ1_0:
    case FV_PTQ1_0: {
        const int run = FV_COLS<TYPE> / 8; // bytes in the first run; the others have a half and an eighth as many
        if (col < 5 * run) {
            return {digit_in_run(block, run, col) - 1};
        }
        const int second_end = 5 * run + 5 * run / 2;
        return {(col < second_end ? digit_in_run(block + run, run / 2, col - 5 * run)
                                  : digit_in_run(block + run + run / 2, run / 8, col - second_end)) -
                1};
    }
    default: return {0};
    }
}

template <fv_type TYPE> float block_scale(const uint8_t * block) {
    const bool comes_last = TYPE == FV_Q6_K || TYPE == FV_TQ1_0 || TYPE == FV_TQ2_0 || TYPE == FV_PTQ1_0;
    return half_at(block + (comes_last ? FV_BYTES<TYPE> - 2 : 0));
}

template <int COLS> struct input_block {
    float  step;
    int8_t values[COLS];
};

template <int COLS> void encode_blocks(const float * x, int n_blocks, void * encoded) {
    auto * block = static_cast<input_block<COLS> *>(encoded);
    for (int b = 0; b < n_blocks; ++b, ++block, x += COLS) {
        float peak = FV_MIN_BLOCK_PEAK;
        for (int i = 0; i < COLS; ++i) {
            peak = std::max(peak, std::fabs(x[i]));
        }
        block->step = peak / 127;
        for (int i = 0; i < COLS; ++i) {
            block->values[i] = int8_t(std::lrint(x[i] * (127 / peak)));
        }
    }
}

template <fv_type TYPE> void multiply_blocks(const fv_matmul_task * task) {
    constexpr int COLS = FV_COLS<TYPE>;
    for (int r = 0; r < task->n_rows; ++r) {
        double sums[FV_MATMUL_INPUTS];
        std::fill_n(sums, task->n_inputs, 0.0);
        for (int b = 0; b < task->n_blocks; ++b) {
            const uint8_t * block = task->rows + r * task->row_stride + b * FV_BYTES<TYPE>;
            const double    scale = block_scale<TYPE>(block);

            double weights[COLS];
            for (int i = 0; i < COLS; ++i) {
                const decoded_weight weight = decode<TYPE>(block, i);
                weights[i]                  = scale * weight.integer + weight.minimum;
            }
            for (int t = 0; t < task->n_inputs; ++t) {
                const auto & x = reinterpret_cast<const input_block<COLS> *>(task->inputs + t * task->input_stride)[b];
                sums[t] += std::inner_product(weights, weights + COLS, x.values, 0.0) * x.step;
            }
        }
        for (int t = 0; t < task->n_inputs; ++t) {
            task->y[t * task->y_stride + r] = float(sums[t]);
        }
    }
}

template <fv_type TYPE> constexpr fv_matmul_kernels quantised_kernels() {
    return {sizeof(input_block<FV_COLS<TYPE>>), encode_blocks<FV_COLS<TYPE>>, multiply_blocks<TYPE>};
}

template <fv_type TYPE> float float_weight(const uint8_t * bytes) {
    if (TYPE == FV_F16) {
        return half_at(bytes);
    }
    uint32_t bits = 0;
    std::memcpy(&bits, bytes, FV_BYTES<TYPE>);
    bits <<= 32 - 8 * FV_BYTES<TYPE>;
    float value;
    std::memcpy(&value, &bits, sizeof value);
    return value;
}

template <fv_type TYPE> void multiply_floats(const fv_matmul_task * task) {
    for (int t = 0; t < task->n_inputs; ++t) {
        const auto * x = reinterpret_cast<const float *>(task->inputs + t * task->input_stride);
        for (int r = 0; r < task->n_rows; ++r) {
            double sum = 0;
            for (int i = 0; i < task->n_blocks; ++i) {
                sum += double(float_weight<TYPE>(task->rows + r * task->row_stride + i * FV_BYTES<TYPE>)) * x[i];
            }
            task->y[t * task->y_stride + r] = float(sum);
        }
    }
}

void copy_floats(const float * x, int n, void * encoded) {
    std::memcpy(encoded, x, n * sizeof(float));
}

template <fv_type TYPE> constexpr fv_matmul_kernels float_kernels() {
    return {sizeof(float), copy_floats, multiply_floats<TYPE>};
}

} // namespace
