// How the threads split work and wait for each other.
#pragma once

#include "idler.h"

#include <algorithm>
#include <atomic>

namespace fv {

inline int ceil_div(int64_t n, int64_t size) {
    return int((n + size - 1) / size);
}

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
    // Under NUMA no thread helps another, whose weights lie in that one's memory.
    team(counter * counters, int thread, int size, bool helps = true)
        : thread(thread), size(size), counters(counters), helps(helps) {}

    int first_task(int n_tasks, int owner) const { return int(int64_t(n_tasks) * owner / size); }

    // Each thread works through its own range of tasks, which keeps its reads sequential, then helps slower
    // threads with theirs. At most one call between two barriers.
    template <class F> void share(int n_tasks, F run) {
        last_tasks = n_tasks;
        if (size == 1 || !helps) {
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
            // Taking tasks stalls the core, so a share of what is left is taken at a time. Many threads may
            // include an efficiency core, which must not take more than it can finish as soon as the others.
            for (int left; (left = count - int(taken.load(std::memory_order_relaxed))) > 0;) {
                const int wanted_tasks = ceil_div(left, size > 2 ? 4 : 2);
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
    bool      helps;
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
