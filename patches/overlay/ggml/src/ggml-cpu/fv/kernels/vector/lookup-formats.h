// How each kind of format takes the lookup of large batches.
#pragma once

#include "layout.h"
#include "lookup.h"
#include "strips.h"

namespace {

constexpr int MOST_SPAN_COLS = 256; // 256 * 127 fits in 16 bits

FV_INLINE for_inputs<i32v> all_ones() {
    for_inputs<i32v> ones;
    for (i32v & part : ones.part) {
        part = 1 + i32v{};
    }
    return ones;
}

// A row is one block.
struct strip_source {
    static constexpr int RADIX = 3, SPAN_COLS = MOST_SPAN_COLS, MIXED_COLS = WIDTH;

    static int all_cols(int n_cols) { return padded_cols(n_cols); }
    static int block_cols(int n_cols) { return padded_cols(n_cols); }
    static int step_at(int place) { return place; }

    // In an encoded input.
    static size_t values_at(int) { return FV_LINE; }
    static size_t step_at_block(int) { return offsetof(row_scale, step); }

    static for_inputs<i32v> multipliers(const fv_matmul_task &, int, int) { return all_ones(); }
};

template <class Layout, int RADIX_> struct block_source {
    using input = typename Layout::input;

    static constexpr int RADIX = RADIX_, SPAN_COLS = 4 * Layout::GROUP_STEPS;
    static constexpr int MIXED_COLS = Layout::SCALES_INPUT ? Layout::COLS : WIDTH; // among which a pass's steps lie

    static_assert(SPAN_COLS <= MOST_SPAN_COLS);

    static int           all_cols(int n_cols) { return n_cols; }
    static int           block_cols(int) { return Layout::COLS; }
    static constexpr int step_at(int place) {
        return Layout::step_of(place / Layout::GROUP_STEPS, place % Layout::GROUP_STEPS);
    }

    static size_t values_at(int block) { return block * sizeof(input); }
    static size_t step_at_block(int block) { return values_at(block) + offsetof(input, step); }

    static for_inputs<i32v> multipliers(const fv_matmul_task & task, int block, int span) {
        const size_t offset = values_at(block) + offsetof(input, multipliers) + span * sizeof(int32_t);
        return Layout::SCALES_INPUT ? gather_lanes<i32v>(task, offset) : all_ones();
    }
};

template <class Source> size_t entry_bytes(int n_cols) {
    const int cols = Source::all_cols(n_cols);
    return cols / 2 + cols / Source::block_cols(n_cols) * sizeof(float);
}

template <class Format> bool find_strip_entries(const fv_matmul_task * task, fv_lookup_entries all, int first) {
    const stored_entries<3> stored = {all, padded_cols(task->n_cols)};

    u8v largest = {};
    for (int block = 0; block < stored.cols / STRIP_COLS; ++block) {
        for (int r = 0; r < task->n_rows; r += FV_STRIP_ROWS) {
            u8v steps[PARTS][STRIP_COLS / 4];
            Format::template each_quad<false>(task->rows + r * task->row_stride + block * STRIP_BLOCK_BYTES<Format>,
                                              [&](int quad, int part, u8v digits)
                                                  FV_LAMBDA { steps[part][quad] = digits; });
            FV_UNROLL
            for (int part = 0; part < PARTS; ++part) {
                const int pass = block * STRIP_COLS / 4 / patterns<3>::PASS_STEPS;
                largest        = stored.write(steps[part], pass, first + r + part * LANES, largest);
            }
        }
    }
    for (int r = 0; r < task->n_rows; r += LANES) {
        store(stored.scales(0, first + r), splat(task->scale));
    }
    return is_ternary(largest);
}

template <class Format> bool find_block_entries(const fv_matmul_task * task, fv_lookup_entries all, int first) {
    using layout = layout_of<Format>;

    const stored_entries<Format::RADIX> stored = {all, task->n_cols};

    u8v largest = {};
    for (int block = 0; block < task->n_cols / layout::COLS; ++block) {
        for (int r = 0; r < task->n_rows; r += LANES) {
            typename layout::scales scales;
            u8v                     steps[layout::STEPS];

            const block_rows rows = {task->rows + r * task->row_stride + block * Format::FORMAT.block_bytes,
                                     task->row_stride};
            unpack_block<Format>(
                rows, scales, [&](int step, u8v weights) FV_LAMBDA { steps[layout::place_by_groups(step)] = weights; });
            largest =
                stored.write(steps, block * layout::STEPS / patterns<Format::RADIX>::PASS_STEPS, first + r, largest);
            store(stored.scales(block, first + r), scales.scale);
        }
    }
    return is_ternary(largest);
}

template <class Format>
constexpr fv_lookup STRIP_LOOKUP = {entry_bytes<strip_source>, find_strip_entries<Format>, look_up<strip_source>};

template <class Format, class Source = block_source<layout_of<Format>, Format::RADIX>>
constexpr fv_lookup BLOCK_LOOKUP = {entry_bytes<Source>, find_block_entries<Format>, look_up<Source>};

template <class Format> constexpr const fv_lookup * lookup_of(Format) {
    if constexpr (Format::FORMAT.has_strips) {
        return &STRIP_LOOKUP<Format>;
    } else if constexpr (Format::RADIX > 0) {
        return &BLOCK_LOOKUP<Format>;
    } else {
        return nullptr;
    }
}

} // namespace
