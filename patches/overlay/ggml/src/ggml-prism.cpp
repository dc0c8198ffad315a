#include "ggml-prism.h"

#include <numeric>

namespace {

// Digit i of byte j in a run of n bytes is the run's weight i * n + j.
float * read_fractions(const uint8_t * bytes, int n_bytes, int n_digits, float scale, float * y) {
    for (int digit = 0, power = 1; digit < n_digits; ++digit, power *= 3) {
        for (int j = 0; j < n_bytes; ++j) {
            *y++ = float((uint8_t(bytes[j] * power) * 3 >> 8) - 1) * scale;
        }
    }
    return y;
}

template <class Block>
float dot(void (*dequantize)(const Block *, float *, int64_t), int n, const void * weights, const void * values) {
    float sum = 0;
    for (int b = 0; b < n / QK_PRISM; ++b) {
        float block[QK_PRISM];
        dequantize(static_cast<const Block *>(weights) + b, block, QK_PRISM);
        sum += std::inner_product(block, block + QK_PRISM, static_cast<const float *>(values) + b * QK_PRISM, 0.0f);
    }
    return sum;
}

} // namespace

void dequantize_row_pq2_0(const block_pq2_0 * x, float * y, int64_t k) {
    for (const block_pq2_0 * end = x + k / QK_PRISM; x < end; ++x) {
        const float scale = ggml_fp16_to_fp32(x->d);
        for (int i = 0; i < QK_PRISM; ++i) {
            *y++ = float((x->qs[i / 4] >> (i % 4 * 2) & 3) - 1) * scale;
        }
    }
}

void dequantize_row_ptq1_0(const block_ptq1_0 * x, float * y, int64_t k) {
    for (const block_ptq1_0 * end = x + k / QK_PRISM; x < end; ++x) {
        const float scale = ggml_fp16_to_fp32(x->d);

        y = read_fractions(x->qs, 16, 5, scale, y);
        y = read_fractions(x->qs + 16, 8, 5, scale, y);
        y = read_fractions(x->qs + 24, 2, 4, scale, y);
    }
}

void ggml_vec_dot_pq2_0_f32(int n, float * s, size_t, const void * x, size_t, const void * y, size_t, int) {
    *s = dot(dequantize_row_pq2_0, n, x, y);
}

void ggml_vec_dot_ptq1_0_f32(int n, float * s, size_t, const void * x, size_t, const void * y, size_t, int) {
    *s = dot(dequantize_row_ptq1_0, n, x, y);
}

bool ggml_is_mislabelled_pq2_0(const ggml_tensor * tensor, uint64_t bytes_in_file, size_t alignment) {
    ggml_tensor relabelled = *tensor;
    ggml_relabel_as_pq2_0(&relabelled);
    return bytes_in_file != GGML_PAD(ggml_nbytes(tensor), alignment) &&
           bytes_in_file == GGML_PAD(ggml_nbytes(&relabelled), alignment);
}

void ggml_relabel_as_pq2_0(ggml_tensor * tensor) {
    if (tensor->type != GGML_TYPE_Q2_0 || tensor->ne[0] % QK_PRISM != 0) {
        return;
    }
    tensor->type  = GGML_TYPE_PQ2_0;
    tensor->nb[0] = sizeof(block_pq2_0);
    tensor->nb[1] = ggml_row_size(GGML_TYPE_PQ2_0, tensor->ne[0]);
    for (int i = 2; i < GGML_MAX_DIMS; ++i) {
        tensor->nb[i] = tensor->nb[i - 1] * tensor->ne[i - 1];
    }
}
