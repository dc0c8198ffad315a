// One matmul on Arm, by stock's kernel or ours, for an emulator to count. The values play no part.
//
//   instructions TYPE INPUTS stock|ours|neither
#include "ggml.h"
#include "kernels.h"

#include <cstdlib>
#include <string>

using row_dot = void(int n, float * s, size_t bs, const void * x, size_t bx, const void * y, size_t by, int nrc);
using packed  = void(int n, float * s, size_t bs, const void * x, const void * y, int n_inputs, int n_rows);

extern "C" {
row_dot ggml_vec_dot_q5_0_q8_0, ggml_vec_dot_q2_0_q8_0, ggml_vec_dot_tq1_0_q8_K, ggml_vec_dot_tq2_0_q8_K;
packed  ggml_gemv_q8_0_4x4_q8_0, ggml_gemm_q8_0_4x4_q8_0, ggml_gemv_q4_0_4x4_q8_0, ggml_gemm_q4_0_4x4_q8_0,
    ggml_gemv_iq4_nl_4x4_q8_0, ggml_gemm_iq4_nl_4x4_q8_0, ggml_gemv_q6_K_8x4_q8_K, ggml_gemm_q6_K_8x4_q8_K,
    ggml_gemv_q5_K_8x4_q8_K, ggml_gemm_q5_K_8x4_q8_K, ggml_gemv_q4_K_8x4_q8_K, ggml_gemm_q4_K_8x4_q8_K,
    ggml_gemv_q1_0_4x4_q8_0, ggml_gemm_q1_0_4x4_q8_0;
}
extern "C" const fv_kernels fv_kernels_neondot;

constexpr int ROWS = 32, COLS = 2048, MOST_INPUTS = 32;

alignas(FV_LINE) static uint8_t weights[2 * ROWS * COLS], inputs[MOST_INPUTS * 4 * COLS], scratch[1 << 20];
static float outputs[MOST_INPUTS * ROWS];

static void with_stock(int type, int n_inputs) {
    const auto repacked = [&](packed * gemv, packed * gemm) {
        (n_inputs == 1 ? gemv : gemm)(COLS, outputs, ROWS, weights, inputs, n_inputs, ROWS);
    };
    const auto by_rows = [&](row_dot * dot) {
        for (int i = 0; i < n_inputs * ROWS; ++i) {
            dot(COLS, outputs + i, 0, weights, 0, inputs, 0, 1);
        }
    };
    switch (type) {
    case GGML_TYPE_Q8_0: return repacked(ggml_gemv_q8_0_4x4_q8_0, ggml_gemm_q8_0_4x4_q8_0);
    case GGML_TYPE_Q4_0: return repacked(ggml_gemv_q4_0_4x4_q8_0, ggml_gemm_q4_0_4x4_q8_0);
    case GGML_TYPE_IQ4_NL: return repacked(ggml_gemv_iq4_nl_4x4_q8_0, ggml_gemm_iq4_nl_4x4_q8_0);
    case GGML_TYPE_Q6_K: return repacked(ggml_gemv_q6_K_8x4_q8_K, ggml_gemm_q6_K_8x4_q8_K);
    case GGML_TYPE_Q5_K: return repacked(ggml_gemv_q5_K_8x4_q8_K, ggml_gemm_q5_K_8x4_q8_K);
    case GGML_TYPE_Q4_K: return repacked(ggml_gemv_q4_K_8x4_q8_K, ggml_gemm_q4_K_8x4_q8_K);
    case GGML_TYPE_Q1_0: return repacked(ggml_gemv_q1_0_4x4_q8_0, ggml_gemm_q1_0_4x4_q8_0);
    case GGML_TYPE_Q5_0: return by_rows(ggml_vec_dot_q5_0_q8_0);
    case GGML_TYPE_Q2_0: return by_rows(ggml_vec_dot_q2_0_q8_0);
    case GGML_TYPE_TQ1_0: return by_rows(ggml_vec_dot_tq1_0_q8_K);
    case GGML_TYPE_TQ2_0: return by_rows(ggml_vec_dot_tq2_0_q8_K);
    default: std::abort();
    }
}

static void with_ours(int type, int n_inputs) {
    const fv_matmul_kernels & kernels   = *fv_find_format(&fv_kernels_neondot, type);
    const size_t              row_bytes = COLS / kernels.format.block_cols * kernels.format.block_bytes;
    const fv_matmul_task      task      = {weights,  row_bytes, ROWS, COLS,   1, inputs, kernels.input_bytes(COLS),
                                           n_inputs, outputs,   ROWS, scratch};
    kernels.multiply(&task);
}

int main(int, char ** argv) {
    if (const std::string kernel = argv[3]; kernel != "neither") {
        (kernel == "ours" ? with_ours : with_stock)(std::atoi(argv[1]), std::atoi(argv[2]));
    }
}
