// The matmul of every block format. A few inputs are multiplied directly. More inputs share one unpacking, and are
// multiplied in register tiles.
#pragma once

#include "direct.h"
#include "tiles.h"

#ifdef FV_DOTS_BY_LANE
#include "held-tiles.h"
#endif

namespace {

constexpr int PANEL_BYTES = 256 * 1024; // of scratch memory, for unpacked blocks and their sums

#ifdef FV_DOTS_BY_LANE
template <class Format, int VECTORS>
using tile_of = std::conditional_t<held_tile<Format>::FITS, held_tile<Format>, group_tile<Format, VECTORS>>;
#else
template <class Format, int VECTORS> using tile_of = group_tile<Format, VECTORS>;
#endif

// VECTORS times LANES rows, from row `first`.
template <class Format, int VECTORS> void multiply_panel(const fv_matmul_task & given, int first) {
    const fv_matmul_task task = given;

    using layout   = layout_of<Format>;
    using tile     = tile_of<Format, VECTORS>;
    using unpacked = typename tile::unpacked;

    // A few inputs wait on memory, which stays busy only if unpacking and multiplying alternate quickly.
    constexpr int FEW_INPUTS = 16, FEW_COLS = 256;
    constexpr int SUM_BYTES   = (TILE_INPUTS + FV_MATMUL_INPUTS) * VECTORS * WIDTH;
    constexpr int MOST_BLOCKS = (PANEL_BYTES - SUM_BYTES) / sizeof(unpacked);

    const int n_sums = task.n_inputs + task.n_inputs % 2; // since a tile may take inputs in pairs

    auto * totals = static_cast<i32v(*)[VECTORS]>(task.scratch);
    auto * sums   = reinterpret_cast<f32v(*)[VECTORS]>(totals + TILE_INPUTS);
    auto * blocks = reinterpret_cast<unpacked *>(sums + n_sums);
    std::memset(task.scratch, 0, (TILE_INPUTS + n_sums) * sizeof *sums);

    const uint8_t * rows       = task.rows + first * task.row_stride;
    const int       all_blocks = task.n_cols / layout::COLS;
    const int       chunk      = task.n_inputs <= FEW_INPUTS ? FEW_COLS / layout::COLS : MOST_BLOCKS;
    for (int from = 0; from < all_blocks; from += chunk) {
        const int n_blocks = smaller(chunk, all_blocks - from);
        for (int b = 0; b < n_blocks; ++b) {
            FV_ROLLED
            for (int v = 0; v < VECTORS; ++v) {
                const size_t offset = v * LANES * task.row_stride + size_t(from + b) * Format::FORMAT.block_bytes;

                tile::unpack({rows + offset, task.row_stride},
                             {rows, VECTORS * LANES * task.row_stride, size_t(from + b) * VECTORS + v}, blocks[b], v);
            }
        }
        for (int t = 0; t < task.n_inputs; t += tile::INPUTS) {
            const uint8_t * inputs = task.inputs + t * task.input_stride + from * sizeof(typename layout::input);
            with_constant<tile::INPUTS>(smaller(tile::INPUTS, task.n_inputs - t), [&](auto count) FV_LAMBDA {
                tile::template multiply<decltype(count)::value>(blocks, n_blocks, inputs, task.input_stride, totals,
                                                                sums + t);
            });
        }
    }
    for (int t = 0; t < task.n_inputs; ++t) {
        tile::write(sums, t, task.y + t * task.y_stride + first);
    }
}

template <class Format> void multiply_blocks(const fv_matmul_task * given) {
    const fv_matmul_task & task = *given;
    // Past so many, the sums of a block no longer fit the registers.
    constexpr int DIRECT = Format::FORMAT.block_cols == 32 ? 4 : 2;
    if (task.n_inputs <= DIRECT) {
        return with_constant<DIRECT>(
            task.n_inputs, [&](auto count) FV_LAMBDA { multiply_directly<Format, decltype(count)::value>(task); });
    }
    for (int r = 0; r < task.n_rows;) {
        const bool whole = task.n_rows - r >= TILE_STRIPS * FV_STRIP_ROWS;
        (whole ? multiply_panel<Format, TILE_STRIPS * PARTS> : multiply_panel<Format, PARTS>)(task, r);
        r += (whole ? TILE_STRIPS : 1) * FV_STRIP_ROWS;
    }
}

} // namespace
