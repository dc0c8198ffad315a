// How the threads share scratch memory, split work and wait for each other.
#pragma once

#include "idler.h"

#include <algorithm>
#include <atomic>
#include <memory>
#include <utility>

namespace fv {

inline int ceil_div(int64_t n, int64_t size) {
    return int((n + size - 1) / size);
}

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

class team {
  public:
    const int thread;
    const int size;

    int last_tasks = 0; // in the last share, which holds an operation's main work

    struct alignas(FV_LINE) counter {
        std::atomic<unsigned> value{0};
    };

    static constexpr int N_COUNTERS = 3; // for each thread

    // All threads share the counters, which start at zero. One thread alone needs none.
    team(counter * counters, int thread, int size) : thread(thread), size(size), counters(counters) {}

    int first_task(int n_tasks, int owner) const { return int(int64_t(n_tasks) * owner / size); }

    // Each thread works through its own range of tasks, which keeps its reads sequential, then helps slower
    // threads with theirs. At most one call between two barriers.
    template <class F> void share(int n_tasks, F run) {
        last_tasks = n_tasks;
        if (size == 1) {
            return share_lightly(n_tasks, run);
        }
        for (int i = 0; i < size; ++i) {
            const int owner = (thread + i) % size;
            const int first = first_task(n_tasks, owner), count = first_task(n_tasks, owner + 1) - first;
            auto &    taken = tasks_taken(phase, owner);
            // A range of one task is not worth a trip to another core's cache.
            if (count <= 1) {
                if (i == 0 && count == 1) {
                    run(first);
                }
                continue;
            }
            // Taking tasks stalls the core, so half of what is left is taken at a time.
            for (int left; (left = count - int(taken.load(std::memory_order_relaxed))) > 0;) {
                const int wanted_tasks = ceil_div(left, 2);
                const int from         = int(taken.fetch_add(wanted_tasks, std::memory_order_relaxed));
                for (int task = from; task < std::min(from + wanted_tasks, count); ++task) {
                    run(first + task);
                }
            }
        }
    }

    // For tasks too short to be worth helping with.
    template <class F> void share_lightly(int n_tasks, F run) const {
        for (int task = first_task(n_tasks, thread); task < first_task(n_tasks, thread + 1); ++task) {
            run(task);
        }
    }

    // Weights that this thread will read next. Time spent waiting goes to fetching them.
    void expect(const uint8_t * weights, size_t n_bytes) {
        idle = {weights, weights + std::min(n_bytes, MOST_PREFETCHED)};
    }

    // OpenMP's barrier makes a system call, which costs as much as a small node does. Here each line is written by one
    // thread, once: a group's first thread gathers its members' arrivals, and all wait for the groups.
    void barrier() {
        ++phase;
        tasks_taken(phase, thread).store(0, std::memory_order_relaxed);
        const int group = size > GROUP ? GROUP : 1;
        for (int member = thread + 1; thread % group == 0 && member < std::min(thread + group, size); ++member) {
            wait_for(member);
        }
        arrival(thread).store(phase, std::memory_order_release);
        idle.prefetch(LINES_PER_BARRIER);
        for (int first = 0; first < size; first += group) {
            wait_for(first);
        }
    }

  private:
    static constexpr int    GROUP             = 8;
    static constexpr size_t MOST_PREFETCHED   = 128 * 1024;
    static constexpr int    LINES_PER_BARRIER = 32;

    counter * counters; // each thread's last barrier, then its task count for even and for odd phases
    unsigned  phase = 0;
    idler     idle  = {};

    std::atomic<unsigned> & tasks_taken(unsigned in_phase, int owner) {
        return counters[(1 + in_phase % 2) * size + owner].value;
    }

    std::atomic<unsigned> & arrival(int of) { return counters[of].value; }

    void wait_for(int other) {
        idle.until([&] { return arrival(other).load(std::memory_order_acquire) >= phase; });
    }
};

} // namespace fv
