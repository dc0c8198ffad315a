// PrismML's two packings of ternary weights with one scale for 128. Only its own fork of llama.cpp defines them.
#pragma once

#include "ggml.h"

#ifdef __cplusplus
extern "C" {
#endif

#define QK_PRISM 128

// Q2_0 with twice as many codes.
typedef struct {
    ggml_fp16_t d;
    uint8_t     qs[QK_PRISM / 4];
} block_pq2_0;

// Base-3 fractions as in TQ1_0: runs of 16 and 8 bytes with five digits each, then 2 bytes with four.
typedef struct {
    uint8_t     qs[26];
    ggml_fp16_t d;
} block_ptq1_0;

GGML_API void dequantize_row_pq2_0(const block_pq2_0 * x, float * y, int64_t k);
GGML_API void dequantize_row_ptq1_0(const block_ptq1_0 * x, float * y, int64_t k);

// Plain dot products with f32, for where the tuned kernels are switched off.
GGML_API void ggml_vec_dot_pq2_0_f32(int n, float * s, size_t bs, const void * x, size_t bx, const void * y, size_t by,
                                     int nrc);
GGML_API void ggml_vec_dot_ptq1_0_f32(int n, float * s, size_t bs, const void * x, size_t bx, const void * y, size_t by,
                                      int nrc);

// Early Ternary Bonsai files hold PQ2_0's blocks under Q2_0's id. The room that a tensor takes in the file shows it.
bool ggml_is_mislabelled_pq2_0(const struct ggml_tensor * tensor, uint64_t bytes_in_file, size_t alignment);

// Makes a Q2_0 tensor a PQ2_0 one if its rows allow, and leaves any other as it is.
void ggml_relabel_as_pq2_0(struct ggml_tensor * tensor);

#ifdef __cplusplus
}
#endif
