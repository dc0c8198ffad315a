// One matmul on Arm, by stock's kernel or ours, for an emulator to count. The values play no part.
//
//   instructions TYPE INPUTS stock|ours|neither
#include "kernels.h"

#include <cstdlib>
#include <string>

using row_dot = void(int n, float * s, size_t bs, const void * x, size_t bx, const void * y, size_t by, int nrc);
using packed  = void(int n, float * s, size_t bs, const void * x, const void * y, int n_inputs, int n_rows);

extern "C" {
row_dot ggml_vec_dot_q2_0_q8_0, ggml_vec_dot_tq1_0_q8_K, ggml_vec_dot_tq2_0_q8_K;
packed  ggml_gemv_q1_0_4x4_q8_0, ggml_gemm_q1_0_4x4_q8_0; // stock repacks this type
}
extern const fv_kernels fv_kernels_neondot;

constexpr int ROWS = 32, COLS = 2048, MOST_INPUTS = 32;

alignas(FV_LINE) static uint8_t weights[ROWS * COLS], inputs[MOST_INPUTS * 4 * COLS], scratch[FV_MATMUL_SCRATCH_BYTES];
static float outputs[MOST_INPUTS * ROWS];

static void with_stock(int type, int n_inputs) {
    if (type == FV_Q1_0) {
        packed * multiply = n_inputs == 1 ? ggml_gemv_q1_0_4x4_q8_0 : ggml_gemm_q1_0_4x4_q8_0;
        return multiply(COLS, outputs, ROWS, weights, inputs, n_inputs, ROWS);
    }
    row_dot * dot = type == FV_Q2_0    ? ggml_vec_dot_q2_0_q8_0
                    : type == FV_TQ1_0 ? ggml_vec_dot_tq1_0_q8_K
                                       : ggml_vec_dot_tq2_0_q8_K;
    for (int i = 0; i < n_inputs * ROWS; ++i) {
        dot(COLS, outputs + i, 0, weights, 0, inputs, 0, 1);
    }
}

static void with_ours(int type, int n_inputs) {
    const int            at = fv_find_format(type), n_blocks = COLS / FV_FORMATS[at].block_cols;
    const auto &         kernels    = fv_kernels_neondot.matmul.of[at];
    const size_t         row_bytes  = n_blocks * FV_FORMATS[at].block_bytes;
    const size_t         each_input = n_blocks * kernels.input_bytes;
    const fv_matmul_task task       = {weights,    row_bytes, ROWS,    n_blocks, inputs,
                                       each_input, n_inputs,  outputs, ROWS,     scratch};
    kernels.multiply(&task);
}

int main(int, char ** argv) {
    if (const std::string kernel = argv[3]; kernel != "neither") {
        (kernel == "ours" ? with_ours : with_stock)(std::atoi(argv[1]), std::atoi(argv[2]));
    }
}
