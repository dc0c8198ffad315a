// Gathers a variant's kernels, by name, into its table. It is a constant, so that no code for an unsupported
// instruction set runs while the library loads. Include this after the kernels.
#pragma once

#include "formats/all.h"

namespace {

template <class Formats> struct format_table;

template <class... Format> struct format_table<format_list<Format...>> {
    static constexpr int               COUNT       = sizeof...(Format);
    static constexpr fv_matmul_kernels ROWS[COUNT] = {kernels_of<Format>(Format{})...};
};

constexpr fv_kernels kernel_table(const char * name, int features) {
    return {name,
            features,
            rms_norm,
            {gate_mul<FV_GELU>, gate_mul<FV_SILU>, gate_mul<FV_SQUARED_RELU>},
            rope_halves,
            rope_pairs,
            to_half,
            hadamard,
            code_logits,
            index_estimates,
            index_select,
            decode_residual,
            residual_logits,
            half_dot,
            soft_cap,
            exponentiate,
            half_mix,
            blend,
            q8_0_to_half,
            convolve,
            delta_rule,
            read_lines,
            format_table<all_formats>::ROWS,
            format_table<all_formats>::COUNT};
}

} // namespace
