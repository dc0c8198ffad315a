// The memory that threads work in.
#pragma once

#include "../kernels/kernels.h"

#include <utility>

namespace fv {

// Hands out line-aligned scratch memory. Started at 0, it measures how much is needed.
class scratch {
  public:
    uintptr_t next;
    int       thread;
    int       n_threads;

    scratch(uintptr_t start, int thread, int n_threads) : next(start), thread(thread), n_threads(n_threads) {
        home = take(HOME_BYTES, thread, n_threads);
    }

    template <class T> T * shared(size_t count) { return reinterpret_cast<T *>(take(count * sizeof(T), 0, 1)); }

    template <class T> T * own(size_t count) {
        const size_t size = aligned(count * sizeof(T));
        if (size > HOME_BYTES - home_used) {
            return reinterpret_cast<T *>(take(size, thread, n_threads));
        }
        return reinterpret_cast<T *>(home + std::exchange(home_used, home_used + size));
    }

    template <class T> T * shared_if(bool is_shared, size_t count) {
        return is_shared ? shared<T>(count) : own<T>(count);
    }

  private:
    // Small things lie in the same place for every operation, or their lines would move from core to core.
    static constexpr size_t HOME_BYTES = 64 * 1024;

    uintptr_t home      = 0;
    size_t    home_used = 0;

    static uintptr_t aligned(uintptr_t n) { return (n + FV_LINE - 1) / FV_LINE * FV_LINE; }

    uintptr_t take(size_t n_bytes, int copy, int copies) {
        const uintptr_t first = aligned(next), size = aligned(n_bytes);
        next = first + copies * size;
        return first + copy * size;
    }
};

} // namespace fv
