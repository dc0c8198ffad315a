// Gives each kind of format its kernels.
#pragma once

#include "blocks.h"
#include "floats.h"
#include "inputs.h"
#include "strips.h"

#ifdef FV_LOOKS_UP_SUMS
#include "lookup-formats.h"
#endif

namespace {

#ifndef FV_LOOKS_UP_SUMS
template <class Format> constexpr const fv_lookup * lookup_of(Format) {
    return nullptr;
}
#endif

template <int COLS, size_t BYTES> size_t bytes_of_blocks(int n_cols) {
    return n_cols / COLS * BYTES;
}

template <size_t BYTES> size_t fixed_bytes(int) {
    return BYTES;
}

template <class Format> constexpr fv_matmul_kernels kernels_of(float_format) {
    return {Format::FORMAT, bytes_of_blocks<1, sizeof(float)>, fixed_bytes<0>,
            copy_floats,    multiply_floats<Format>,           nullptr};
}

template <class Format> constexpr fv_matmul_kernels kernels_of(block_format) {
    using layout = layout_of<Format>;
    return {Format::FORMAT,
            bytes_of_blocks<layout::COLS, sizeof(typename layout::input)>,
            fixed_bytes<PANEL_BYTES>,
            encode_blocks<layout, plan_of<Format>::BIAS, typename Format::order, Format::INPUT_RUN>,
            multiply_blocks<Format>,
            lookup_of(Format{})};
}

template <class Format> constexpr fv_matmul_kernels kernels_of(strip_format) {
    return {Format::FORMAT, row_input_bytes, digit_bytes, encode_row, multiply_strips<Format>, lookup_of(Format{})};
}

} // namespace
