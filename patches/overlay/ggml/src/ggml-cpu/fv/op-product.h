// A matrix in one of ggml's types, for a single token: an indexed model's layers, or a ternary model's head.
#pragma once

#include "op.h"
#include "row-products.h"

#include <cstring>

namespace fv {

struct product_op : op {
    static constexpr int TASK_ROWS = 32;

    const ggml_tensor * weights;
    const row_products  matrix;
    const int           n_blocks; // if the rows suit block_dot; else 0
    fv_block_input *    blocks;
    float *             scales;

    product_op(const ggml_tensor * node, scratch & memory)
        : op(node), weights(node->src[0]), matrix(weights->type, weights->data, int(weights->ne[0]), 1, memory),
          n_blocks(count_blocks(weights)), blocks(memory.own<fv_block_input>(n_blocks)),
          scales(memory.own<float>(n_blocks)) {}

    void run(team & threads, const fv_kernels & kernels) const {
        const fv_block_dot dot    = n_blocks ? kernels.block_dot[weights->type == GGML_TYPE_Q8_0] : nullptr;
        const int          n_rows = int(out->ne[0]);
        matrix.set_vector(0, row(out->src[1]));
        if (dot) {
            spread_out(matrix.vector(0));
        }
        threads.share(ceil_div(n_rows, TASK_ROWS), [&](int task) {
            const int first = task * TASK_ROWS, count = std::min(TASK_ROWS, n_rows - first);
            if (dot) {
                dot(row<uint8_t>(weights, first), count, n_blocks, blocks, scales, row(out) + first);
            } else {
                matrix.consecutive(0, first, count, row(out) + first);
            }
        });
    }

  private:
    // block_dot gives ggml's bits only where ggml was built for AVX2.
    static int count_blocks(const ggml_tensor * weights) {
        const bool suits = weights->type == GGML_TYPE_Q5_0 || weights->type == GGML_TYPE_Q8_0;
        return suits && ggml_cpu_has_avx2() ? int(weights->ne[0] / 32) : 0;
    }

    // Both types take their input as Q8_0.
    void spread_out(const uint8_t * quantised) const {
        for (int b = 0; b < n_blocks; ++b, quantised += FV_BLOCK_TYPE_BYTES[FV_Q8_0]) {
            ggml_fp16_t scale;
            std::memcpy(&scale, quantised, sizeof scale);
            scales[b] = ggml_fp16_to_fp32(scale);
            std::memcpy(blocks[b].values, quantised + sizeof scale, sizeof blocks[b].values);
            for (int lane = 0; lane < 8; ++lane) {
                const int8_t * four    = blocks[b].values + 4 * lane;
                blocks[b].excess[lane] = 16 * (four[0] + four[1] + four[2] + four[3]);
            }
        }
    }
};

} // namespace fv
