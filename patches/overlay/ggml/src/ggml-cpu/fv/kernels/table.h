// Gathers the including file's kernels, by name, into its table.
#pragma once

namespace {

// constexpr, so that no code for an unsupported instruction set runs while the library loads.
constexpr fv_kernels kernel_table(const char * name, const fv_lookup * by_lookup = nullptr) {
    return {name,
            rms_norm,
            quantize,
            gelu_mul,
            rotate,
            to_half,
            {ternary_dot<FV_2BIT>, ternary_dot<FV_1P6BIT>},
            {ternary_unpack<FV_2BIT>, ternary_unpack<FV_1P6BIT>},
            digit_matmul,
            code_logits,
            index_estimates,
            index_select,
            half_dot,
            softmax,
            half_mix,
            read_lines,
            by_lookup,
#ifdef FV_NO_BLOCK_DOT
            {}};
#else
            {block_dot<FV_Q5_0>, block_dot<FV_Q8_0>}};
#endif
}

} // namespace
