// Rows of a matrix in one of ggml's own types, times vectors. ggml's dot products do the arithmetic, so the results are
// the bits that it gives for a single vector. What we add is prefetching: its loop waits for memory at every page.
#pragma once

#include "ggml-cpu.h"
#include "team.h"

namespace fv {

class row_products {
  public:
    const size_t row_bytes;

    // Each thread keeps its own copy of the vectors, which spares a barrier.
    row_products(ggml_type type, const void * matrix, int length, int n_vectors, scratch & memory)
        : row_bytes(ggml_row_size(type, length)), matrix(static_cast<const uint8_t *>(matrix)), length(length),
          traits(ggml_get_type_traits_cpu(type)),
          vector_bytes(GGML_PAD(ggml_row_size(traits->vec_dot_type, length), FV_LINE)),
          vectors(memory.own<uint8_t>(n_vectors * vector_bytes)) {}

    void set_vector(int which, const float * values) const {
        ggml_get_type_traits_cpu(traits->vec_dot_type)->from_float(values, vectors + which * vector_bytes, length);
    }

    const uint8_t * vector(int which) const { return vectors + which * vector_bytes; }

    void scattered(int which, const int32_t * rows, int count, float * products) const {
        for (int i = -ROWS_AHEAD; i < count; ++i) {
            if (i + ROWS_AHEAD < count) {
                prefetch(rows[i + ROWS_AHEAD] * row_bytes, row_bytes + FV_LINE - 1);
            }
            if (i >= 0) {
                dot(which, rows[i], products + i);
            }
        }
    }

    void consecutive(int which, int first, int count, float * products) const {
        for (int i = 0; i < count; ++i) {
            prefetch((first + i) * row_bytes + BYTES_AHEAD, row_bytes);
            dot(which, first + i, products + i);
        }
    }

  private:
    static constexpr int    ROWS_AHEAD  = 3;
    static constexpr size_t BYTES_AHEAD = 4096;

    const uint8_t *              matrix;
    const int                    length;
    const ggml_type_traits_cpu * traits;
    const size_t                 vector_bytes;
    uint8_t *                    vectors;

    void dot(int which, int row, float * product) const {
        traits->vec_dot(length, product, 0, matrix + row * row_bytes, 0, vector(which), 0, 1);
    }

    // It may run past the matrix, which a prefetch is allowed to.
    void prefetch([[maybe_unused]] size_t offset, size_t n_bytes) const {
        for (size_t at = 0; at < n_bytes; at += FV_LINE) {
#ifdef __GNUC__
            __builtin_prefetch(reinterpret_cast<const void *>(reinterpret_cast<uintptr_t>(matrix) + offset + at));
#endif
        }
    }
};

} // namespace fv
