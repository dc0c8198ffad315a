// What an index saves. Decoding waits on memory, and a count of bytes cannot be inflated by a busy machine.
#pragma once

#include "ggml.h"

#include <algorithm>

constexpr int64_t FV_MAX_INDEXED_WIDTH = 8192;

// Codes cost far less to read than the rows that they stand for.
inline int fv_usual_code_bits(int64_t width) {
    return width > 1024 ? 1024 : int(std::min<int64_t>(512, GGML_PAD(2 * width, 8)));
}

inline int fv_usual_fewest_rows(int64_t n_vocab) {
    return int(std::clamp<int64_t>(n_vocab / 16, 512, 4096));
}

// A step is taken to need twice the fewest rows. It is 0 if it would be lost, were scattered rows to cost double.
inline double fv_bytes_saved(const ggml_tensor * head, size_t index_bytes, int fewest_rows) {
    const double row_bytes = double(ggml_row_size(head->type, head->ne[0]));
    const double saved     = (head->ne[1] - 2.0 * fewest_rows) * row_bytes - double(index_bytes);
    return saved > 2.0 * fewest_rows * row_bytes ? saved : 0;
}
