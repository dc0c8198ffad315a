// Times each kernel beside a plain read of the same bytes, and prints one JSON object a line.
//
//   fv-kernel-bench THREADS           every kernel that this CPU runs, at the paper's shape
//   fv-kernel-bench THREADS TYPE...   the matmuls of those types, such as Q4_K, in the kernels that FV_KERNEL chooses
//   fv-kernel-bench THREADS BYTES     only the plain read, of that many bytes
//
// Every pass goes through a whole model's bytes, so no kernel enjoys a warmer cache than it does in a model.
#include "ggml-backend.h"
#include "ggml-fv.h"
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

constexpr size_t MODEL_BYTES = 42'000'000;
constexpr int    COLS        = 640; // or the next whole number of blocks
constexpr int    CODE_BITS   = 512;
constexpr int    PANEL_ROWS  = 64;
constexpr int    LOOKUP_ROWS = 1024;
constexpr int    DRAFT       = 8;
constexpr int    PREFILL     = 180;
constexpr int    ROUNDS      = 7;

const ggml_fv_cpu & cpu() {
    return *static_cast<ggml_fv_cpu *>(ggml_backend_reg_get_proc_address(ggml_backend_reg_by_name("CPU"), GGML_FV_CPU));
}

const fv_kernels * supported(int index) {
    return fv_kernels_supported(cpu().features, index);
}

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
            std::vector<line> scratch(32768);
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

// The scratch memory holds the kernel's own, the entries of a lookup, and the results.
void multiply(const fv_matmul_kernels & format, fv_matmul_task task, bool looks_up, uint8_t * scratch) {
    constexpr size_t THIRD = 640 * 1024;

    task.scratch = scratch;
    task.y       = reinterpret_cast<float *>(scratch + 2 * THIRD);
    if (!looks_up) {
        return format.multiply(&task);
    }
    const fv_lookup_rows rows = {{scratch + THIRD, task.n_rows}, 0, task.n_rows, task.y, task.y_stride};
    format.lookup->find_entries(&task, rows.entries, 0);
    for (int left = task.n_inputs; left > 0;
         left -= FV_LOOKUP_INPUTS, task.inputs += FV_LOOKUP_INPUTS * task.input_stride) {
        task.n_inputs = std::min(left, FV_LOOKUP_INPUTS);
        format.lookup->multiply(&task, &rows, 1);
    }
}

workload matmul(const fv_matmul_kernels & format, const std::string & name, int batch, int passes, bool looks_up) {
    const int    n_blocks = (COLS - 1) / format.format.block_cols + 1, cols = n_blocks * format.format.block_cols;
    const int    n_rows    = looks_up ? LOOKUP_ROWS : PANEL_ROWS;
    const size_t row_bytes = size_t(n_blocks) * format.format.block_bytes,
                 lines     = (format.input_bytes(cols) / FV_LINE + 1) | 1;

    std::vector<line>        inputs(batch * lines);
    const std::vector<float> values(cols, 0.1f);
    for (int t = 0; t < batch; ++t) {
        format.encode(values.data(), cols, &inputs[t * lines]);
    }
    const auto run = [=, &format](const uint8_t * data, uint8_t * scratch) {
        multiply(format,
                 {data, row_bytes, n_rows, cols, 1, inputs[0].bytes, lines * FV_LINE, batch, nullptr, size_t(n_rows),
                  nullptr},
                 looks_up, scratch);
    };
    return {looks_up ? name + " by lookup" : name, n_rows * row_bytes, batch, passes, run};
}

// Of our ternary types, or of the formats that are named.
std::vector<workload> workloads(const fv_kernels & kernels, const std::vector<std::string> & names) {
    const bool is_scalar = &kernels == &fv_kernels_scalar;
    const int  passes    = is_scalar ? 1 : 10;

    std::vector<workload> all;
    for (const fv_matmul_kernels * each = kernels.formats; each < kernels.formats + kernels.n_formats; ++each) {
        if (names.empty() ? !each->format.has_strips : !std::count(names.begin(), names.end(), each->format.name)) {
            continue;
        }
        const std::string name = !names.empty()                         ? each->format.name
                                 : each->format.type == GGML_TYPE_FV_T2 ? "ternary 2bit"
                                                                        : "ternary 1.6bit";
        for (const int batch : {1, DRAFT, PREFILL}) {
            if (batch == 1 || !is_scalar) {
                all.push_back(matmul(*each, name, batch, batch == PREFILL ? 1 : passes, false));
            }
        }
        if (each->lookup) {
            all.push_back(matmul(*each, name, PREFILL, 1, true));
        }
    }
    static const std::vector<float> query(CODE_BITS, 0.1f);
    static fv_code_query            tables;
    fv_prepare_code_query(query.data(), CODE_BITS, 0, &tables);
    if (names.empty()) {
        all.push_back({"code logits", 4 * FV_GROUP_TOKENS * CODE_BITS / 8, 1, passes,
                       [&](const uint8_t * data, uint8_t * scratch) {
                           kernels.code_logits(data, 4, CODE_BITS / 8, &tables, nullptr, 0,
                                               reinterpret_cast<float *>(scratch));
                       }});
    }
    return all;
}

double median(std::vector<double> values) {
    std::sort(values.begin(), values.end());
    return values[values.size() / 2];
}

void report(const fv_kernels & kernels, const workload & work, const std::vector<line> & memory, int n_threads) {
    std::vector<double> rates, limits;
    for (int round = 0; round < (&kernels == &fv_kernels_scalar ? 1 : ROUNDS); ++round) {
        limits.push_back(bytes_per_second(plain_read(*supported(0)), memory, n_threads));
        rates.push_back(work.run ? bytes_per_second(work, memory, n_threads) : limits.back());
    }
    std::printf("{\"variant\": \"%s\", \"kernel\": \"%s\", \"batch\": %d, \"gb_per_s\": %.3f, "
                "\"read_gb_per_s\": %.3f}\n",
                kernels.name, work.name.c_str(), work.batch, median(rates) / 1e9, median(limits) / 1e9);
    std::fflush(stdout);
}

} // namespace

int main(int argc, char ** argv) {
    ggml_backend_load_all();
    const int n_threads = argc > 1 ? std::atoi(argv[1]) : 0;
    if (n_threads < 1 || std::string(cpu().kernel_name) == "unknown") {
        std::fputs(n_threads < 1 ? "usage: fv-kernel-bench THREADS [BYTES | TYPE...]\n"
                                 : "FV_KERNEL names no kernel that this CPU runs\n",
                   stderr);
        return 1;
    }
    const size_t      read_bytes = argc == 3 ? std::strtoull(argv[2], nullptr, 10) : 0;
    std::vector<line> memory(std::max<size_t>((read_bytes ? read_bytes : MODEL_BYTES) / FV_LINE, 256 * n_threads));
    std::minstd_rand  random(1);
    // Every scale is then a normal number, and every field of two bits is ternary.
    for (line & each : memory) {
        std::fill_n(each.bytes, FV_LINE, uint8_t((random() & 0x55) | 0x10));
    }
    if (read_bytes) {
        report(*supported(0), {"read", 0, 1, 0, nullptr}, memory, n_threads);
        return 0;
    }
    const std::vector<std::string> names(argv + 2, argv + argc);
    for (int i = 0; const fv_kernels * kernels = supported(i); ++i) {
        const bool is_wanted = names.empty() || std::string(kernels->name) == cpu().kernel_name;
        for (const workload & work : is_wanted ? workloads(*kernels, names) : std::vector<workload>()) {
            report(*kernels, work, memory, n_threads);
        }
    }
}
