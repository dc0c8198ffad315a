// Times each kernel beside a plain read of the same bytes, and prints one JSON object a line.
//
//   fv-kernel-bench THREADS           every kernel that this CPU runs, at the paper's shape
//   fv-kernel-bench THREADS BYTES     only the plain read, of that many bytes
//
// Every pass goes through a whole model's bytes, so no kernel enjoys a warmer cache than it does in a model.
#include "kernels.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <random>
#include <string>
#include <thread>
#include <vector>

namespace {

constexpr size_t MODEL_BYTES  = 42'000'000;
constexpr int    COLS         = 640;
constexpr int    CODE_BITS    = 512;
constexpr int    PANEL_STRIPS = 4;
constexpr int    LOOKUP_ROWS  = 1024;
constexpr int    PREFILL      = 180;
constexpr int    ROUNDS       = 7;

struct alignas(FV_LINE) line {
    uint8_t bytes[FV_LINE];
};

// Handles `unit` bytes at a time; `scratch` is the thread's own.
struct workload {
    std::string name;
    size_t      unit;
    int         batch;
    int         passes;

    std::function<void(const uint8_t * data, uint8_t * scratch)> run;
};

double bytes_per_second(const workload & work, const std::vector<line> & memory, int n_threads) {
    const size_t     n_units = memory.size() * FV_LINE / work.unit;
    std::atomic<int> ready{0};

    std::vector<double>      seconds(n_threads);
    std::vector<std::thread> threads;
    for (int t = 0; t < n_threads; ++t) {
        threads.emplace_back([&, t] {
            std::vector<line> scratch(16384);
            for (++ready; ready < n_threads;) {
                std::this_thread::yield();
            }
            const auto start = std::chrono::steady_clock::now();
            for (int pass = 0; pass < work.passes; ++pass) {
                for (size_t i = n_units * t / n_threads; i < n_units * (t + 1) / n_threads; ++i) {
                    work.run(reinterpret_cast<const uint8_t *>(memory.data()) + i * work.unit,
                             reinterpret_cast<uint8_t *>(scratch.data()));
                }
            }
            seconds[t] = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
        });
    }
    for (std::thread & thread : threads) {
        thread.join();
    }
    return double(n_units * work.unit) * work.passes / *std::max_element(seconds.begin(), seconds.end());
}

workload plain_read(const fv_kernels & kernels) {
    constexpr size_t LINES = 256;
    return {"read", LINES * FV_LINE, 1, 20,
            [&](const uint8_t * data, uint8_t * scratch) { *scratch = uint8_t(kernels.read(data, LINES)); }};
}

void multiply_by_lookup(const fv_lookup & lookup, fv_packing packing, fv_inputs all, const uint8_t * data,
                        uint8_t * scratch) {
    constexpr int STRIPS = LOOKUP_ROWS / FV_STRIP_ROWS, STRIDE = 4 * LOOKUP_ROWS;

    auto * y     = reinterpret_cast<float *>(scratch + LOOKUP_ROWS * FV_LOOKUP_ROW_BYTES);
    auto * index = reinterpret_cast<uint16_t *>(y + LOOKUP_ROWS * FV_LOOKUP_INPUTS);
    lookup.index[packing](data, STRIPS, COLS, index, STRIDE);
    for (int t = 0; t < all.count; t += FV_LOOKUP_INPUTS) {
        const fv_inputs some = {all.values + t * COLS, all.scales + t, COLS, std::min(FV_LOOKUP_INPUTS, all.count - t)};
        const fv_lookup_rows rows = {index, STRIDE, LOOKUP_ROWS, 1};
        lookup.matmul(&rows, 1, &some, y, LOOKUP_ROWS, scratch);
    }
}

std::vector<workload> workloads(const fv_kernels & kernels) {
    static const std::vector<int8_t>       values(PREFILL * COLS, 3);
    static const std::vector<fv_row_scale> scales(PREFILL, {1.0f, 3 * COLS});
    static const std::vector<float>        query(CODE_BITS, 0.1f);
    static fv_code_query                   tables;
    fv_prepare_code_query(query.data(), CODE_BITS, 0, &tables);

    constexpr int ROWS   = PANEL_STRIPS * FV_STRIP_ROWS;
    const bool    scalar = &kernels == &fv_kernels_scalar;
    const int     passes = scalar ? 1 : 10;

    std::vector<workload> all;
    for (const fv_packing packing : {FV_2BIT, FV_1P6BIT}) {
        const size_t block = packing == FV_2BIT ? FV_BLOCK_BYTES<FV_2BIT> : FV_BLOCK_BYTES<FV_1P6BIT>;
        const size_t strip = block * COLS / FV_BLOCK_COLS;

        const std::string name = packing == FV_2BIT ? "ternary 2bit" : "ternary 1.6bit";
        for (const int batch : {1, FV_DIRECT_BATCH, PREFILL}) {
            const fv_inputs inputs = {values.data(), scales.data(), COLS, batch};
            const auto      run    = [=, &kernels](const uint8_t * data, uint8_t * scratch) {
                auto * y = reinterpret_cast<float *>(scratch + ROWS * COLS);
                if (batch <= FV_DIRECT_BATCH) {
                    kernels.ternary_dot[packing](data, PANEL_STRIPS, &inputs, 1, y, ROWS);
                } else {
                    kernels.ternary_unpack[packing](data, PANEL_STRIPS, COLS, scratch);
                    kernels.digit_matmul(scratch, PANEL_STRIPS, &inputs, 1, y, ROWS);
                }
            };
            if (batch == 1 || !scalar) {
                all.push_back({name, PANEL_STRIPS * strip, batch, batch == PREFILL ? 1 : passes, run});
            }
            if (batch == PREFILL && kernels.lookup) {
                all.push_back({name + " by lookup", LOOKUP_ROWS / FV_STRIP_ROWS * strip, batch, 1,
                               [=, &kernels](const uint8_t * data, uint8_t * scratch) {
                                   multiply_by_lookup(*kernels.lookup, packing, inputs, data, scratch);
                               }});
            }
        }
    }
    all.push_back(
        {"code logits", 4 * FV_GROUP_TOKENS * CODE_BITS / 8, 1, passes, [&](const uint8_t * data, uint8_t * scratch) {
             kernels.code_logits(data, 4, CODE_BITS / 8, &tables, nullptr, 0, reinterpret_cast<float *>(scratch));
         }});
    return all;
}

double median(std::vector<double> values) {
    std::sort(values.begin(), values.end());
    return values[values.size() / 2];
}

void report(const fv_kernels & kernels, const workload & work, const std::vector<line> & memory, int n_threads) {
    std::vector<double> rates, limits;
    for (int round = 0; round < (&kernels == &fv_kernels_scalar ? 1 : ROUNDS); ++round) {
        limits.push_back(bytes_per_second(plain_read(*fv_kernels_supported(0)), memory, n_threads));
        rates.push_back(work.run ? bytes_per_second(work, memory, n_threads) : limits.back());
    }
    std::printf("{\"variant\": \"%s\", \"kernel\": \"%s\", \"batch\": %d, \"gb_per_s\": %.3f, "
                "\"read_gb_per_s\": %.3f}\n",
                kernels.name, work.name.c_str(), work.batch, median(rates) / 1e9, median(limits) / 1e9);
    std::fflush(stdout);
}

} // namespace

int main(int argc, char ** argv) {
    const int n_threads = argc > 1 ? std::atoi(argv[1]) : 0;
    if (n_threads < 1 || argc > 3 || !fv_kernels_selected()) {
        std::fputs(fv_kernels_selected() ? "usage: fv-kernel-bench THREADS [BYTES]\n"
                                         : "FV_KERNEL names no kernel that this CPU runs\n",
                   stderr);
        return 1;
    }
    const size_t      n_bytes = argc == 3 ? std::strtoull(argv[2], nullptr, 10) : MODEL_BYTES;
    std::vector<line> memory(std::max<size_t>(n_bytes / FV_LINE, 256 * n_threads));
    std::minstd_rand  random(1);
    for (line & each : memory) {
        std::fill_n(each.bytes, FV_LINE, uint8_t(random() & 0x55));
    }

    if (argc == 3) {
        report(*fv_kernels_selected(), {"read", 0, 1, 0, nullptr}, memory, n_threads);
        return 0;
    }
    for (int i = 0; const fv_kernels * kernels = fv_kernels_supported(i); ++i) {
        for (const workload & work : workloads(*kernels)) {
            report(*kernels, work, memory, n_threads);
        }
    }
}
