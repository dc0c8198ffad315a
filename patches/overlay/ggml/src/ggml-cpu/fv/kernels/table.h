// Gathers a file's kernels, by name, into its table. It is a constant, so that no code for an unsupported instruction
// set runs while the library loads.
#pragma once

#include "kernels.h"

#define FV_KERNEL_TABLE(name, lookup, as_ggml, block_matmul)                                                           \
    {                                                                                                                  \
        name, rms_norm, quantize, {gate_mul<FV_GELU>, gate_mul<FV_SILU>, gate_mul<FV_SQUARED_RELU>}, rotate, to_half,  \
            {ternary_dot<FV_2BIT>, ternary_dot<FV_1P6BIT>}, ONE_PASS_BATCH,                                            \
            {ternary_unpack<FV_2BIT>, ternary_unpack<FV_1P6BIT>}, digit_matmul, code_logits, index_estimates,          \
            index_select, half_dot, softmax, half_mix, read_lines, lookup, as_ggml, quantize_blocks, {                 \
            nullptr, block_matmul<FV_Q8_0>, block_matmul<FV_Q4_0>                                                      \
        }                                                                                                              \
    }
