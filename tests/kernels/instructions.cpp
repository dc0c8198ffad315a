// One matmul on Arm, by stock's kernel or ours, for an emulator to trace. The values play no part.
//
//   instructions TYPE INPUTS stock|ours
#include "ggml.h"
#include "kernels.h"

#include <cstdlib>
#include <cstring>
#include <map>
#include <string>

using row_dot = void(int n, float * s, size_t bs, const void * x, size_t bx, const void * y, size_t by, int nrc);
using packed  = void(int n, float * s, size_t bs, const void * x, const void * y, int n_inputs, int n_rows);

#define FV_BY_ROWS(use)                                                                                                \
    use(Q2_0, q2_0_q8_0) use(TQ1_0, tq1_0_q8_K) use(TQ2_0, tq2_0_q8_K) use(Q4_1, q4_1_q8_1) use(Q5_0, q5_0_q8_0)       \
        use(Q5_1, q5_1_q8_1) use(Q2_K, q2_K_q8_K) use(Q3_K, q3_K_q8_K) use(IQ4_XS, iq4_xs_q8_K) use(IQ3_S, iq3_s_q8_K) \
            use(IQ3_XXS, iq3_xxs_q8_K) use(IQ2_S, iq2_s_q8_K) use(IQ2_XS, iq2_xs_q8_K) use(IQ2_XXS, iq2_xxs_q8_K)      \
                use(IQ1_M, iq1_m_q8_K) use(IQ1_S, iq1_s_q8_K)

// As ggml_repack_get_optimal_repack_type chooses.
#ifdef __ARM_FEATURE_MATMUL_INT8
#define FV_REPACKED_BY_CPU(use)                                                                                        \
    use(Q8_0, q8_0_4x8_q8_0) use(Q4_0, q4_0_4x8_q8_0) use(Q1_0, q1_0_4x8_q8_0) use(Q4_K, q4_K_8x8_q8_K)                \
        use(Q5_K, q5_K_8x8_q8_K) use(Q6_K, q6_K_8x8_q8_K)
#else
#define FV_REPACKED_BY_CPU(use)                                                                                        \
    use(Q8_0, q8_0_4x4_q8_0) use(Q4_0, q4_0_4x4_q8_0) use(Q1_0, q1_0_4x4_q8_0) use(Q4_K, q4_K_8x4_q8_K)                \
        use(Q5_K, q5_K_8x4_q8_K) use(Q6_K, q6_K_8x4_q8_K)
#endif
#define FV_REPACKED(use) FV_REPACKED_BY_CPU(use) use(IQ4_NL, iq4_nl_4x4_q8_0) use(MXFP4, mxfp4_4x4_q8_0)

#define FV_DECLARE_DOT(type, name) row_dot ggml_vec_dot_##name;
#define FV_DECLARE_PACKED(type, name) packed ggml_gemv_##name, ggml_gemm_##name;
#define FV_DOT(type, name) {#type, ggml_vec_dot_##name},
#define FV_PACKED(type, name) {#type, {ggml_gemv_##name, ggml_gemm_##name}},

extern "C" {
FV_BY_ROWS(FV_DECLARE_DOT)
FV_REPACKED(FV_DECLARE_PACKED)

extern const fv_kernels VARIANT;

// The trace is cut at its two calls.
__attribute__((noinline)) void mark() {
    asm volatile("" : : : "memory");
}
}

constexpr int ROWS = 16, COLS = 1024;

alignas(FV_LINE) static uint8_t weights[2 * ROWS * COLS], inputs[FV_MATMUL_INPUTS * 4 * COLS], scratch[1 << 20];
static float outputs[FV_MATMUL_INPUTS * ROWS];

static void with_stock(const std::string & type, int n_inputs) {
    const std::map<std::string, row_dot *>                     by_rows  = {FV_BY_ROWS(FV_DOT)};
    const std::map<std::string, std::pair<packed *, packed *>> repacked = {FV_REPACKED(FV_PACKED)};
    if (repacked.count(type)) {
        const auto [gemv, gemm] = repacked.at(type);
        const int in_fours      = n_inputs / 4 * 4;
        mark();
        if (in_fours) {
            gemm(COLS, outputs, ROWS, weights, inputs, in_fours, ROWS);
        }
        for (int t = in_fours; t < n_inputs; ++t) {
            gemv(COLS, outputs, ROWS, weights, inputs, 1, ROWS);
        }
    } else {
        row_dot * dot  = by_rows.at(type);
        const int side = (VARIANT.features & FV_CPU_I8MM) && type == "Q4_1" && n_inputs % 2 == 0 ? 2 : 1;
        mark();
        for (int i = 0; i < n_inputs * ROWS; i += side * side) {
            dot(COLS, outputs + i, side, weights, 0, inputs, 0, side);
        }
    }
    mark();
}

static void with_ours(const std::string & type, int n_inputs) {
    const fv_matmul_kernels * kernels = VARIANT.formats;
    while (kernels->format.name != type) {
        ++kernels;
    }
    const size_t         row_bytes = COLS / kernels->format.block_cols * kernels->format.block_bytes;
    const fv_matmul_task task      = {weights,  row_bytes, ROWS, COLS,   1, inputs, kernels->input_bytes(COLS),
                                      n_inputs, outputs,   ROWS, scratch};
    mark();
    kernels->multiply(&task);
    mark();
}

int main(int, char ** argv) {
    (std::strcmp(argv[3], "ours") == 0 ? with_ours : with_stock)(argv[1], std::atoi(argv[2]));
}
