// A table of tokens that `fv freeze` has stored as graded residuals. docs/format.md defines the arrays.
#pragma once

#include "ggml-fv-index.h"

#include <numeric>

enum {
    GGML_FV_CHAIN      = 32, // a row is padded to a multiple of this many values
    GGML_FV_MOST_DEPTH = 6,
};

// The `extra` of the tensor that a graph sees, whose type is FV_RESIDUAL.
struct ggml_fv_residuals {
    int n_rows;
    int width;

    const uint8_t *  planes;
    const uint32_t * first_plane; // of each row, and then the number of planes
    const uint16_t * steps;
    const float *    mean;

    // A table that is only looked up has this, and nothing below it.
    const float * column_scales;

    // A head has codes, and is its own index. The index's map has a row for each padded column.
    ggml_fv_index    index;
    const uint16_t * code_scale;
    const int32_t *  bit_axes;
    const float *    bit_weights;

    bool has_codes() const { return index.bits > 0; }
    int  padded_width() const { return GGML_PAD(width, GGML_FV_CHAIN); }
    int  rotated_run() const { return std::gcd(padded_width(), 256); }
    int  depth(int row) const { return int(first_plane[row + 1] - first_plane[row]); }

    const uint8_t * planes_of(int row) const { return planes + size_t(first_plane[row]) * (padded_width() / 8); }
};
