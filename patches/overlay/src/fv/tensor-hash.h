// Tells one set of weights from another, from a sample of their bytes.
#pragma once

#include "ggml-backend.h"

#define XXH_INLINE_ALL
#include "../vendor/hash/xxhash/xxhash.h"

#include <algorithm>
#include <cstring>
#include <string>

class fv_hash {
  public:
    fv_hash() { XXH3_64bits_reset(&state); }

    fv_hash & add(const void * data, size_t size) {
        XXH3_64bits_update(&state, data, size);
        return *this;
    }

    template <class T> fv_hash & add(T value) { return add(&value, sizeof value); }

    void add_facts(const std::string & name, const ggml_tensor * tensor) {
        add(name.data(), name.size()).add(uint64_t(tensor->type)).add(uint64_t(ggml_nbytes(tensor)));
    }

    // Evenly spread over `size` bytes, which read(offset, length, to) gives.
    template <class F> void add_pieces(size_t size, size_t n_pieces, F read) {
        char         bytes[1024];
        const size_t length = std::min(size, sizeof bytes);
        for (size_t piece = 0; piece < n_pieces; ++piece) {
            read((size - length) * piece / (n_pieces - 1), length, bytes);
            add(bytes, length);
        }
    }

    uint64_t digest() const { return XXH3_64bits_digest(&state); }

  private:
    XXH3_state_t state;
};

inline bool fv_is_on_cpu(const ggml_tensor * tensor) {
    ggml_backend_dev_t device = ggml_backend_buft_get_device(ggml_backend_buffer_get_type(tensor->buffer));
    return ggml_backend_buffer_is_host(tensor->buffer) || !device ||
           ggml_backend_dev_type(device) == GGML_BACKEND_DEVICE_TYPE_CPU;
}
