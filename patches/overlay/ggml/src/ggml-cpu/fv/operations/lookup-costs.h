// What a lookup costs on this CPU. It is bound by loads and caches, and multiplying by arithmetic, so which is quicker
// differs among CPUs with the same instructions. Both give the same bits, so the choice can rest on a timing.
#pragma once

#include "matrix.h"

#include <chrono>
#include <map>
#include <mutex>
#include <random>

namespace fv {

// In the time of looking up one strip for FV_LOOKUP_INPUTS inputs.
struct lookup_costs {
    double tables;      // of making them, once for each task
    double entries;     // of finding a strip's, once for all inputs
    double multiplying; // of a strip for as many inputs
};

// Takes about two milliseconds.
class lookup_trial {
  public:
    explicit lookup_trial(const fv_matmul_kernels & kernels)
        : kernels(kernels), weights(&kernels, COLS, nullptr, 0), rows(ROWS * weights.row_bytes()),
          inputs(FV_MATMUL_INPUTS * weights.input_bytes), entries(ROWS * kernels.lookup->row_bytes(COLS)),
          work(std::max<size_t>(ROWS * FV_LOOKUP_ROW_BYTES, kernels.scratch_bytes(COLS))), y(ROWS * FV_LOOKUP_INPUTS) {
        std::generate_n(rows.data(), ROWS * weights.row_bytes(), [random = std::minstd_rand()]() mutable {
            const unsigned fields = random() >> 8;
            return uint8_t(fields & ~(fields >> 1 & 0x55)); // with no 3 among them, which keeps the scales finite too
        });
        const std::vector<float> x(COLS, 1);
        for (int t = 0; t < FV_MATMUL_INPUTS; ++t) {
            weights.encode(x.data(), inputs.data() + t * weights.input_bytes);
        }
    }

    lookup_costs run() {
        double finding = INFINITY, one_strip = INFINITY, all_strips = INFINITY, multiplying = INFINITY;
        for (int round = 0; round < ROUNDS; ++round) {
            keep_least(finding, [&] { find_entries(); });
            keep_least(one_strip, [&] { look_up(FV_STRIP_ROWS); });
            keep_least(all_strips, [&] { look_up(ROWS); });
            keep_least(multiplying, [&] { multiply(); });
        }
        constexpr int STRIPS = ROWS / FV_STRIP_ROWS;

        const double strip = (all_strips - one_strip) / (STRIPS - 1);
        return {one_strip / strip - 1, finding / STRIPS / strip,
                multiplying * FV_LOOKUP_INPUTS / FV_MATMUL_INPUTS * FV_STRIP_ROWS / MULTIPLIED_ROWS / strip};
    }

  private:
    static constexpr int ROWS = 2048, COLS = 256, MULTIPLIED_ROWS = 256, ROUNDS = 8;

    class lines {
      public:
        explicit lines(size_t n_bytes) : all(ceil_div(n_bytes, FV_LINE)) {}

        uint8_t * data() { return reinterpret_cast<uint8_t *>(all.data()); }

      private:
        struct alignas(FV_LINE) line {
            uint8_t bytes[FV_LINE];
        };
        std::vector<line> all;
    };

    const fv_matmul_kernels & kernels;
    const matrix              weights;

    lines              rows, inputs, entries, work;
    std::vector<float> y;

    // The least time is the one that other programs disturbed least.
    template <class F> static void keep_least(double & seconds, F work) {
        const auto start = std::chrono::steady_clock::now();
        work();
        seconds = std::min(seconds, std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
    }

    fv_matmul_task task(int n_rows, int n_inputs) {
        return {rows.data(), weights.row_bytes(), n_rows,     COLS, 1, inputs.data(), weights.input_bytes, n_inputs,
                y.data(),    size_t(n_rows),      work.data()};
    }

    void find_entries() {
        const fv_matmul_task all = task(ROWS, 0);
        kernels.lookup->find_entries(&all, {entries.data(), ROWS}, 0);
    }

    void look_up(int n_rows) {
        const fv_matmul_task some = task(n_rows, FV_LOOKUP_INPUTS);
        const fv_lookup_rows part = {{entries.data(), ROWS}, 0, n_rows, some.y, some.y_stride};
        kernels.lookup->multiply(&some, &part, 1);
    }

    void multiply() {
        const fv_matmul_task some = task(MULTIPLIED_ROWS, FV_MATMUL_INPUTS);
        kernels.multiply(&some);
    }
};

// The same for as long as the process lives, since every thread must lay out its memory alike.
inline lookup_costs costs_of_lookup(const fv_matmul_kernels & kernels) {
    static std::mutex                  mutex;
    static std::map<int, lookup_costs> by_type;

    const std::lock_guard lock(mutex);
    const auto            known = by_type.find(kernels.format.type);
    return known != by_type.end() ? known->second : by_type[kernels.format.type] = lookup_trial(kernels).run();
}

} // namespace fv
