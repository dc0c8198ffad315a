// Rows of a matrix in one of ggml's own types, times vectors. The results are the bits that ggml gives for a single
// vector: from our kernels where they have them, else from ggml's dot products. Those wait for memory at every page, so
// we prefetch.
#pragma once

#include "ggml-cpu.h"
#include "team.h"

#include <cstring>

namespace fv {

class row_products {
  public:
    // Unless they are `shared`, each thread keeps its own copy of the vectors, which spares a barrier.
    row_products(ggml_type type, const void * matrix, int length, int n_vectors, scratch & memory, bool shared = false)
        : row_bytes(ggml_row_size(type, length)), matrix(static_cast<const uint8_t *>(matrix)), length(length),
          traits(ggml_get_type_traits_cpu(type)),
          vector_bytes(GGML_PAD(ggml_row_size(traits->vec_dot_type, length), FV_LINE)),
          vectors(memory.shared_if<uint8_t>(shared, n_vectors * vector_bytes)), type(type),
          n_blocks(count_blocks(type, length)), needs_correction(type == GGML_TYPE_Q5_0 || n_vectors > 1),
          blocks(memory.shared_if<fv_block_input>(shared, size_t(n_vectors) * n_blocks)),
          scales(memory.shared_if<float>(shared, size_t(n_vectors) * n_blocks)) {}

    void set_vector(int which, const float * values) const {
        ggml_get_type_traits_cpu(traits->vec_dot_type)->from_float(values, vectors + which * vector_bytes, length);
        spread_out(which);
    }

    void scattered(const fv_kernels & kernels, int which, const int32_t * rows, int count, float * products) const {
        if (suits(kernels)) {
            return kernels.as_ggml->dot[block_type()](matrix, rows, count, n_blocks, blocks + which * n_blocks,
                                                      scales + which * n_blocks, products);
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
        if (suits(kernels)) {
            return kernels.as_ggml->dot[block_type()](matrix + first * row_bytes, nullptr, count, n_blocks,
                                                      blocks + which * n_blocks, scales + which * n_blocks, products);
        }
        for (int i = 0; i < count; ++i) {
            fetch(matrix, row_bytes, (first + i) * row_bytes + FV_PREFETCH_BYTES);
            dot(which, first + i, products + i);
        }
    }

    // For the vectors [which, which + n_vectors).
    void batch(const fv_kernels & kernels, int which, int n_vectors, int first, int count, float * products,
               size_t stride) const {
        if (n_vectors > 1 && suits(kernels)) {
            return kernels.as_ggml->batch[block_type()](matrix + first * row_bytes, count, n_blocks,
                                                        blocks + which * n_blocks, scales + which * n_blocks, n_vectors,
                                                        products, stride);
        }
        for (int v = 0; v < n_vectors; ++v) {
            consecutive(kernels, which + v, first, count, products + v * stride);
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
    const int        n_blocks;         // if the rows suit our kernels; else 0
    const bool       needs_correction; // Q8_0 reads it only in a batch
    fv_block_input * blocks;
    float *          scales;

    // They give ggml's bits only where ggml was built for AVX2.
    static int count_blocks(ggml_type type, int length) {
        return (type == GGML_TYPE_Q5_0 || type == GGML_TYPE_Q8_0) && ggml_cpu_has_avx2() ? length / FV_BLOCK_VALUES : 0;
    }

    bool suits(const fv_kernels & kernels) const { return n_blocks && kernels.as_ggml; }

    fv_block_type block_type() const { return type == GGML_TYPE_Q8_0 ? FV_Q8_0 : FV_Q5_0; }

    const uint8_t * vector(int which) const { return vectors + which * vector_bytes; }

    // Both of its types take their input as Q8_0.
    void spread_out(int which) const {
        const uint8_t * quantised = vector(which);
        const int       raise     = FV_WEIGHT_RAISE[block_type()];
        for (int b = which * n_blocks; b < (which + 1) * n_blocks; ++b, quantised += FV_BLOCK_TYPE_BYTES[FV_Q8_0]) {
            ggml_fp16_t scale;
            std::memcpy(&scale, quantised, sizeof scale);
            scales[b] = ggml_fp16_to_fp32(scale);
            std::memcpy(blocks[b].values, quantised + sizeof scale, sizeof blocks[b].values);
            for (int lane = 0; needs_correction && lane < 8; ++lane) {
                const int8_t * four        = blocks[b].values + 4 * lane;
                blocks[b].correction[lane] = -raise * (four[0] + four[1] + four[2] + four[3]);
            }
        }
    }

    void dot(int which, int row, float * product) const {
        traits->vec_dot(length, product, 0, matrix + row * row_bytes, 0, vector(which), 0, 1);
    }
};

} // namespace fv
