// Gathers a file's kernels, by name, into its table. It is a constant, so that no code for an unsupported instruction
// set runs while the library loads.
#pragma once

#include "kernels.h"

#include <utility>

namespace {

// The vector kernels and the scalar ones each define these.
template <fv_type TYPE> constexpr fv_matmul_kernels float_kernels();
template <fv_type TYPE> constexpr fv_matmul_kernels quantised_kernels();

template <fv_type TYPE> constexpr fv_matmul_kernels kernels_of() {
    if constexpr (FV_COLS<TYPE> == 1) {
        return float_kernels<TYPE>();
    } else {
        return quantised_kernels<TYPE>();
    }
}

template <int... I> constexpr fv_matmul_table kernels_of_all(std::integer_sequence<int, I...>) {
    return {{kernels_of<FV_FORMATS[I].type>()...}};
}

} // namespace

#define FV_KERNEL_TABLE(name, lookup)                                                                                  \
    {name,                                                                                                             \
     rms_norm,                                                                                                         \
     quantize,                                                                                                         \
     {gate_mul<FV_GELU>, gate_mul<FV_SILU>, gate_mul<FV_SQUARED_RELU>},                                                \
     rope_halves,                                                                                                      \
     rope_pairs,                                                                                                       \
     to_half,                                                                                                          \
     hadamard,                                                                                                         \
     {ternary_dot<FV_2BIT>, ternary_dot<FV_1P6BIT>},                                                                   \
     ONE_PASS_BATCH,                                                                                                   \
     {ternary_unpack<FV_2BIT>, ternary_unpack<FV_1P6BIT>},                                                             \
     digit_matmul,                                                                                                     \
     code_logits,                                                                                                      \
     index_estimates,                                                                                                  \
     index_select,                                                                                                     \
     half_dot,                                                                                                         \
     soft_cap,                                                                                                         \
     exponentiate,                                                                                                     \
     half_mix,                                                                                                         \
     blend,                                                                                                            \
     q8_0_to_half,                                                                                                     \
     convolve,                                                                                                         \
     delta_rule,                                                                                                       \
     read_lines,                                                                                                       \
     lookup,                                                                                                           \
     kernels_of_all(std::make_integer_sequence<int, FV_N_FORMATS>())}
