// Runs phases of shared work in which every thread reads what the others wrote, for ThreadSanitizer to watch.
#include "team.h"

#include <cstdio>
#include <cstdlib>
#include <thread>
#include <vector>

int main(int, char ** argv) {
    const int n_threads = std::atoi(argv[1]), n_phases = 60, most_tasks = 5 * n_threads;

    std::vector<fv::team::counter> counters(fv::team::N_COUNTERS * n_threads);

    std::vector<int> done[2] = {std::vector<int>(most_tasks), std::vector<int>(most_tasks)};
    std::atomic<int> runs{0}, faults{0};

    std::vector<std::thread> threads;
    for (int thread = 0; thread < n_threads; ++thread) {
        threads.emplace_back([&, thread] {
            fv::team team(counters.data(), thread, n_threads);
            for (int phase = 1; phase <= n_phases; ++phase) {
                const int n_tasks = 1 + phase * 7 % most_tasks;
                team.share(n_tasks, [&](int task) {
                    done[phase % 2][task] = phase;
                    runs.fetch_add(1, std::memory_order_relaxed);
                });
                team.barrier();
                const auto first = done[phase % 2].begin();
                faults.fetch_add(std::count(first, first + n_tasks, phase) != n_tasks, std::memory_order_relaxed);
                runs.fetch_sub(thread == 0 ? n_tasks : 0, std::memory_order_relaxed);
            }
        });
    }
    for (std::thread & thread : threads) {
        thread.join();
    }
    std::printf("%d faults, %d extra runs\n", faults.load(), runs.load());
}
