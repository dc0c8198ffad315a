// ggml's Q8_0 and Q4_0 weights for the linear operation. An input is rounded to int8 with a step for each block.
#pragma once

#include "linear-work.h"

namespace fv {

class block_format {
  public:
    static constexpr int STRIP_ROWS         = FV_STRIP_ROWS;
    static constexpr int SMALL_BATCH        = FV_DIRECT_BLOCKS;
    static constexpr int SMALL_BATCH_STRIPS = 4;

    static bool reads(ggml_type type) { return type == GGML_TYPE_Q8_0 || type == GGML_TYPE_Q4_0; }

    block_format(const linear_work & work, scratch & memory)
        : work(work), cols(work.n_cols()), n_blocks(cols / FV_BLOCK_VALUES),
          values(work.input_memory<int8_t>(memory, cols)), scales(work.input_memory<fv_row_scale>(memory, n_blocks)),
          unpacked(memory.own<uint8_t>(work.n_inputs <= SMALL_BATCH ? 0 : size_t(n_blocks) * FV_BLOCK_SCRATCH_BYTES)) {}

    int most_outputs() const { return TASK.strips * STRIP_ROWS * std::min(work.n_inputs, TASK.inputs); }

    void encode(const fv_kernels & kernels, int t, const float * input, int) const {
        kernels.quantize_blocks(input, n_blocks, values + size_t(t) * cols, scales + size_t(t) * n_blocks);
    }

    task_size prepare(team & threads, const fv_kernels &) const { return work.enough_tasks(TASK, threads.size); }

    void multiply(const fv_kernels & kernels, const panel_list & rows, int first, int count, float * y,
                  size_t y_stride) const {
        const fv_inputs inputs = {values + size_t(first) * cols, scales + size_t(first) * n_blocks, cols, count};
        for (const panel & at : rows) {
            kernels.block_matmul[work.matrices[at.matrix]->type == GGML_TYPE_Q8_0 ? FV_Q8_0 : FV_Q4_0](
                work.weights(at), at.n_strips * STRIP_ROWS, &inputs, y + at.row, y_stride, unpacked);
        }
    }

  private:
    // Rows are unpacked once for this many inputs, a multiple of every tile.
    static constexpr task_size TASK = {4, 180};

    static_assert(SMALL_BATCH_STRIPS <= TASK.strips);

    const linear_work work;
    const int         cols, n_blocks;

    int8_t *       values;
    fv_row_scale * scales;
    uint8_t *      unpacked;
};

} // namespace fv
