// Rows of a matrix in one of ggml's own types, times vectors. The results are the bits that ggml gives for a single
// vector: from our block_dot where it has them, else from ggml's dot products. Those wait for memory at every page, so
// we prefetch.
#pragma once

#include "ggml-cpu.h"
#include "team.h"

#include <cstring>

namespace fv {

class row_products {
  public:
    // Each thread keeps its own copy of the vectors, which spares a barrier.
    row_products(ggml_type type, const void * matrix, int length, int n_vectors, scratch & memory)
        : row_bytes(ggml_row_size(type, length)), matrix(static_cast<const uint8_t *>(matrix)), length(length),
          traits(ggml_get_type_traits_cpu(type)),
          vector_bytes(GGML_PAD(ggml_row_size(traits->vec_dot_type, length), FV_LINE)),
          vectors(memory.own<uint8_t>(n_vectors * vector_bytes)), type(type), n_blocks(count_blocks(type, length)),
          blocks(memory.own<fv_block_input>(size_t(n_vectors) * n_blocks)),
          scales(memory.own<float>(size_t(n_vectors) * n_blocks)) {}

    void set_vector(int which, const float * values) const {
        ggml_get_type_traits_cpu(traits->vec_dot_type)->from_float(values, vectors + which * vector_bytes, length);
        spread_out(which);
    }

    void scattered(const fv_kernels & kernels, int which, const int32_t * rows, int count, float * products) const {
        if (const fv_block_dot ours = block_dot(kernels)) {
            return ours(matrix, rows, count, n_blocks, blocks + which * n_blocks, scales + which * n_blocks, products);
        }
        for (int i = -ROWS_AHEAD; i < count; ++i) {
            if (i + ROWS_AHEAD < count) {
                fetch(matrix, row_bytes, rows[i + ROWS_AHEAD] * row_bytes);
            }
            if (i >= 0) {
                dot(which, rows[i], products + i);
            }
        }
    }

    void consecutive(const fv_kernels & kernels, int which, int first, int count, float * products) const {
        if (const fv_block_dot ours = block_dot(kernels)) {
            return ours(matrix + first * row_bytes, nullptr, count, n_blocks, blocks + which * n_blocks,
                        scales + which * n_blocks, products);
        }
        for (int i = 0; i < count; ++i) {
            fetch(matrix, row_bytes, (first + i) * row_bytes + FV_PREFETCH_BYTES);
            dot(which, first + i, products + i);
        }
    }

  private:
    static constexpr int ROWS_AHEAD = 3;

    const size_t                 row_bytes;
    const uint8_t *              matrix;
    const int                    length;
    const ggml_type_traits_cpu * traits;
    const size_t                 vector_bytes;
    uint8_t *                    vectors;

    const ggml_type  type;
    const int        n_blocks; // if the rows suit block_dot; else 0
    fv_block_input * blocks;
    float *          scales;

    // block_dot gives ggml's bits only where ggml was built for AVX2.
    static int count_blocks(ggml_type type, int length) {
        return (type == GGML_TYPE_Q5_0 || type == GGML_TYPE_Q8_0) && ggml_cpu_has_avx2() ? length / FV_BLOCK_VALUES : 0;
    }

    fv_block_dot block_dot(const fv_kernels & kernels) const {
        return n_blocks ? kernels.block_dot[type == GGML_TYPE_Q8_0] : nullptr;
    }

    const uint8_t * vector(int which) const { return vectors + which * vector_bytes; }

    // Both of its types take their input as Q8_0.
    void spread_out(int which) const {
        const uint8_t * quantised = vector(which);
        for (int b = which * n_blocks; b < (which + 1) * n_blocks; ++b, quantised += FV_BLOCK_TYPE_BYTES[FV_Q8_0]) {
            ggml_fp16_t scale;
            std::memcpy(&scale, quantised, sizeof scale);
            scales[b] = ggml_fp16_to_fp32(scale);
            std::memcpy(blocks[b].values, quantised + sizeof scale, sizeof blocks[b].values);
            for (int lane = 0; type == GGML_TYPE_Q5_0 && lane < 8; ++lane) {
                const int8_t * four    = blocks[b].values + 4 * lane;
                blocks[b].excess[lane] = 16 * (four[0] + four[1] + four[2] + four[3]);
            }
        }
    }

    void dot(int which, int row, float * product) const {
        traits->vec_dot(length, product, 0, matrix + row * row_bytes, 0, vector(which), 0, 1);
    }
};

} // namespace fv
