// What a thread does while it waits: it fetches the weights that it will read next, then spins, then yields.
#pragma once

#include "../kernels/kernels.h"

#include <algorithm>
#include <thread>

namespace fv {

// Into the second-level cache. It may run past the data, which a prefetch is allowed to.
inline void fetch(const void * data, size_t n_bytes, size_t offset = 0) {
    const uintptr_t first = reinterpret_cast<uintptr_t>(data) + offset;
    for (uintptr_t line = first / FV_LINE * FV_LINE; line < first + n_bytes; line += FV_LINE) {
#ifdef __GNUC__
        __builtin_prefetch(reinterpret_cast<const void *>(line), 0, 2);
        asm volatile(""); // or GCC drops a call that does nothing else
#endif
    }
}

struct idler {
    static constexpr int LINES_PER_SPIN     = 4;
    static constexpr int SPINS_BEFORE_YIELD = 1000;

    const uint8_t * wanted;
    const uint8_t * wanted_end;

    template <class F> void until(F is_done) {
        for (int spins = 0; !is_done();) {
            if (wanted < wanted_end) {
                prefetch(LINES_PER_SPIN);
            } else if (spins < SPINS_BEFORE_YIELD) {
                ++spins;
                relax();
            } else {
                std::this_thread::yield();
            }
        }
    }

    void prefetch(int lines) {
        for (; lines > 0 && wanted < wanted_end; --lines, wanted += std::min<ptrdiff_t>(FV_LINE, wanted_end - wanted)) {
            fetch(wanted, 1);
        }
    }

    static void relax() {
#if defined(__GNUC__) && defined(__x86_64__)
        __builtin_ia32_pause();
#elif defined(__GNUC__) && defined(__aarch64__)
        asm volatile("yield");
#endif
    }
};

} // namespace fv
