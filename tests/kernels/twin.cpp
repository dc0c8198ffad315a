// Checks the kernels named by VARIANT against their scalar twins, on seeded shapes.
// Buffers have their exact size, so that a sanitizer sees any stray access.
#include "kernels.h"

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <random>
#include <set>
#include <string>
#include <vector>

extern "C" const fv_kernels VARIANT;

namespace {

using floats = std::vector<float>;

std::mt19937 generator(1);
int          n_checks = 0;

int between(int low, int high) {
    return low + int(generator() % unsigned(high - low + 1));
}

template <class T> std::vector<T> integers(size_t count, int low, int high) {
    std::vector<T> values(count);
    for (T & value : values) {
        value = T(between(low, high));
    }
    return values;
}

floats reals(size_t count, float size) {
    floats values(count);
    for (float & value : values) {
        value = float(between(-100'000, 100'000)) * 1e-5f * size;
    }
    return values;
}

// `run` gives one table's results. A tolerance is relative, or absolute for values below 1.
template <class F> void compare(const char * kernel, double tolerance, F run) {
    const auto found = run(VARIANT), wanted = run(fv_kernels_scalar);
    for (size_t i = 0; i < wanted.size(); ++i) {
        const double a = found[i], b = wanted[i];
        if (!(std::fabs(a - b) <= tolerance * std::fmax(1, std::fabs(b)))) {
            std::printf("%s %s: value %zu of %zu is %.9g, not %.9g\n", VARIANT.name, kernel, i, wanted.size(), a, b);
            std::exit(1);
        }
    }
    ++n_checks;
}

void check_rows(int n, float size) {
    const floats x = reals(n, size), weight = reals(n, 2), other = reals(n, 2), small = reals(n, 12);
    const auto   row = [&](const char * kernel, auto run) {
        compare(kernel, 2e-5, [&](const fv_kernels & kernels) {
            floats y(n);
            run(kernels, y.data());
            return y;
        });
    };
    row("rms_norm", [&](auto & k, float * y) { k.rms_norm(x.data(), weight.data(), other.data(), 1e-6f, n, y); });
    row("rms_norm", [&](auto & k, float * y) { k.rms_norm(x.data(), weight.data(), nullptr, 1e-6f, n, y); });
    for (const fv_activation kind : {FV_GELU, FV_SILU, FV_SQUARED_RELU}) {
        row("gate_mul", [&](auto & k, float * y) { k.gate_mul[kind](x.data(), other.data(), n, y); });
        row("gate_mul", [&](auto & k, float * y) { k.gate_mul[kind](small.data(), other.data(), n, y); });
    }
    row("rms_norm", [&](auto & k, float * y) { k.rms_norm(x.data(), nullptr, nullptr, 1e-6f, n, y); });
    row("rope_halves", [&](auto & k, float * y) { k.rope_halves(small.data(), weight.data(), n / 2 * 2, y); });
    row("rope_pairs", [&](auto & k, float * y) { k.rope_pairs(small.data(), weight.data(), n / 2 * 2, y); });
    compare("to_half", 0, [&](const fv_kernels & kernels) {
        std::vector<uint16_t> y(n / FV_HALF_MULTIPLE * FV_HALF_MULTIPLE);
        kernels.to_half(x.data(), int(y.size()), y.data());
        return y;
    });
}

void check_codes(int groups, int bits, bool extreme) {
    const int    tokens = groups * FV_GROUP_TOKENS;
    const auto   table  = integers<uint8_t>(size_t(tokens) * bits / 8, extreme ? 255 : 0, 255);
    const auto   prior  = integers<int16_t>(tokens, -32767, 32767);
    const floats values = extreme ? floats(bits, 1) : reals(bits, 5);

    static fv_code_query query;
    fv_prepare_code_query(values.data(), bits, 0, &query);
    query.step = 1; // so that the logits are the integer sums
    for (const int16_t * bias : {prior.data(), static_cast<const int16_t *>(nullptr)}) {
        compare("code_logits", 0, [&](const fv_kernels & kernels) {
            floats y(tokens);
            kernels.code_logits(table.data(), groups, bits / 8, &query, bias, 2, y.data());
            return y;
        });
    }
    compare("read", 0, [&](const fv_kernels & k) { return std::vector{k.read(table.data(), table.size() / FV_LINE)}; });
}

void check_index(int groups) {
    const int             n = groups * FV_GROUP_TOKENS, first = between(0, groups - 1) * FV_GROUP_TOKENS;
    const floats          matmuls = reals(n, 4), prior = reals(n, 4);
    std::vector<uint16_t> halves(2 * n);
    fv_kernels_scalar.to_half(reals(halves.size(), 2).data(), 2 * n, halves.data());
    const fv_estimate_terms terms = {prior.data(), halves.data(), halves.data() + n, 1.5f, 0.25f, 3};
    compare("index_estimates", 1e-5, [&](const fv_kernels & kernels) {
        floats values = matmuls, keys(n);
        kernels.index_estimates(&terms, n, values.data(), keys.data());
        values.insert(values.end(), keys.begin(), keys.end());
        return values;
    });

    floats keys = integers<float>(n, -9, 9); // so that many lie on a bar
    keys[n - 1] = NAN;
    for (const float high : {-3.0f, 4.0f, INFINITY}) {
        compare("index_select", 0, [&](const fv_kernels & kernels) {
            std::vector<int32_t> tokens(n - first, -1);
            const int            count = kernels.index_select(keys.data(), first, n - first, -3, high, tokens.data());
            std::sort(tokens.begin(), tokens.begin() + count);
            tokens.push_back(count);
            return tokens;
        });
    }
}

void check_residuals(int chains, int depth) {
    const auto planes = integers<uint8_t>(size_t(depth) * chains * 4, 0, 255);
    compare("decode_residual", 0, [&](const fv_kernels & kernels) {
        std::vector<int8_t> levels(chains * 32);
        kernels.decode_residual(planes.data(), depth, int(levels.size()), levels.data());
        return levels;
    });

    const int             n     = chains * FV_STRIP_ROWS;
    const floats          scans = reals(n, 4), dots = reals(n, 400), prior = reals(n, 4);
    std::vector<uint16_t> halves(2 * n);
    fv_kernels_scalar.to_half(reals(halves.size(), 2).data(), 2 * n, halves.data());
    const fv_residual_terms terms = {prior.data(), halves.data(), halves.data() + n, 1.5f};
    compare("residual_logits", 0, [&](const fv_kernels & kernels) {
        floats logits(n);
        kernels.residual_logits(&terms, n, scans.data(), dots.data(), logits.data());
        return logits;
    });
}

// Clearing the top bit of an exponent makes every scale or float a finite number below 2.
void limit_scales(const fv_format & format, uint8_t * block) {
    const auto is_one_of = [&](std::set<std::string> names) { return names.count(format.name) > 0; };

    const bool comes_last =
        format.block_cols == 1 || is_one_of({"Q6_K", "Q3_K", "Q2_K", "IQ1_M", "TQ1_0", "TQ2_0", "PTQ1_0"});
    if (is_one_of({"MXFP4"})) {
        block[0] &= 0x7f;
    } else if (!format.has_strips) {
        block[comes_last ? format.block_bytes - 1 : 1] &= 0xbf;
    }
    if (is_one_of({"Q4_K", "Q5_K", "Q4_1", "Q5_1", "Q2_K"})) {
        block[comes_last ? format.block_bytes - 3 : 3] &= 0xbf;
    }
}

// Unless `extreme` is negative it is every byte of the weights.
std::vector<uint8_t> weight_rows(const fv_format & format, size_t n_blocks, int extreme, bool has_threes = true) {
    auto bytes =
        integers<uint8_t>(n_blocks * format.block_bytes, extreme < 0 ? 0 : extreme, extreme < 0 ? 255 : extreme);
    for (uint8_t & byte : bytes) {
        byte &= has_threes ? 255 : ~(byte >> 1 & 0x55);
    }
    for (size_t at = 0; at < bytes.size(); at += format.block_bytes) {
        limit_scales(format, &bytes[at]);
    }
    return bytes;
}

struct lines {
    struct alignas(FV_LINE) line {
        uint8_t bytes[FV_LINE];
    };
    std::vector<line> all;

    explicit lines(size_t n_bytes) : all((n_bytes + FV_LINE - 1) / FV_LINE) {}

    uint8_t * data() { return reinterpret_cast<uint8_t *>(all.data()); }
};

// In two parts. Empty if some weight has no entry.
floats look_up(const fv_lookup & lookup, fv_matmul_task task) {
    lines  memory(task.n_rows * lookup.row_bytes(task.n_cols)), scratch(task.n_rows * FV_LOOKUP_ROW_BYTES);
    floats y(task.n_inputs * task.y_stride);

    const fv_lookup_entries entries = {memory.data(), task.n_rows};
    if (!lookup.find_entries(&task, entries, 0)) {
        return {};
    }
    const int cut = task.n_rows / FV_STRIP_ROWS / 2 * FV_STRIP_ROWS, n_inputs = task.n_inputs;
    for (int t = 0; t < n_inputs; t += FV_LOOKUP_INPUTS) {
        const fv_lookup_rows parts[2] = {{entries, 0, cut, &y[t * task.y_stride], task.y_stride},
                                         {entries, cut, task.n_rows - cut, &y[t * task.y_stride + cut], task.y_stride}};
        fv_matmul_task       some     = task;
        some.inputs += t * task.input_stride;
        some.n_inputs = std::min(FV_LOOKUP_INPUTS, n_inputs - t);
        some.scratch  = scratch.data();
        lookup.multiply(&some, parts, 2);
    }
    return y;
}

// With extreme weights, every input is as far from zero as it can be. Otherwise a few are outliers.
floats inputs_for(const fv_format & format, int count, int cols, int extreme) {
    floats x = extreme < 0 ? reals(size_t(count) * cols, 1) : floats(size_t(count) * cols, count % 2 ? 1 : -1);
    for (size_t i = 5; extreme < 0 && i < x.size(); i += 300) {
        x[i] *= 40;
    }
    std::fill_n(x.begin(), std::min(format.block_cols, cols) * (count % 3 == 0), 0.0f);
    return x;
}

void check_matmul(int format, int strips, int n_blocks, int count, int extreme) {
    const fv_format & shape = VARIANT.formats[format].format;

    const bool has_fields = std::set<std::string>{"Q2_0", "PQ2_0", "TQ2_0", "FV_T2"}.count(shape.name);
    const bool has_threes = !has_fields || (!shape.has_strips && count % 2);
    const int  n_rows = strips * FV_STRIP_ROWS, cols = n_blocks * shape.block_cols - (shape.has_strips ? count % 7 : 0);

    const auto   rows = weight_rows(shape, size_t(n_rows) * n_blocks, extreme, has_threes);
    const floats x    = inputs_for(shape, count, cols, extreme);

    const auto multiply = [&](const fv_kernels & kernels, int first, int n_inputs, bool looks_up = false) {
        const fv_matmul_kernels & matmul = kernels.formats[format];
        const size_t              stride = matmul.input_bytes(cols);

        std::vector<uint8_t> inputs(n_inputs * stride);
        lines                scratch(n_inputs > 1 ? matmul.scratch_bytes(cols) : 0);
        floats               y(size_t(n_inputs) * n_rows);
        for (int t = 0; t < n_inputs; ++t) {
            matmul.encode(x.data() + size_t(first + t) * cols, cols, inputs.data() + t * stride);
        }
        const fv_matmul_task task = {rows.data(), rows.size() / n_rows, n_rows,        cols,
                                     0.5f,        inputs.data(),        stride,        n_inputs,
                                     y.data(),    size_t(n_rows),       scratch.data()};
        matmul.multiply(&task);
        return looks_up ? look_up(*matmul.lookup, task) : y;
    };
    const floats found = multiply(VARIANT, 0, count), wanted = multiply(fv_kernels_scalar, 0, count);

    // Sums cancel, so the error is measured against the largest. Those of our ternary formats are exact.
    const float largest = std::fabs(
        *std::max_element(wanted.begin(), wanted.end(), [](float a, float b) { return std::fabs(a) < std::fabs(b); }));
    compare(shape.name, shape.has_strips ? 0 : 1e-5, [&](const fv_kernels & kernels) {
        floats y = &kernels == &fv_kernels_scalar ? wanted : found;
        std::transform(y.begin(), y.end(), y.begin(), [&](float value) { return largest ? value / largest : value; });
        return y;
    });
    compare("the last input alone", 0, [&](const fv_kernels & kernels) {
        return &kernels == &fv_kernels_scalar ? multiply(VARIANT, count - 1, 1)
                                              : floats(found.end() - n_rows, found.end());
    });
    if (VARIANT.formats[format].lookup && (extreme < 0 || !has_fields || !has_threes)) {
        compare("lookup", 0, [&](const fv_kernels & kernels) {
            floats y = &kernels == &VARIANT       ? multiply(VARIANT, 0, count, true)
                       : has_fields && has_threes ? floats()
                                                  : found;
            y.insert(y.begin(), float(y.size()));
            return y;
        });
    }
}

void check_attention(int count, int length, int n_queries) {
    std::vector<uint16_t> cache(size_t(count) * length);
    fv_kernels_scalar.to_half(reals(cache.size(), 1).data(), int(cache.size()), cache.data());
    const auto         index   = integers<int32_t>(count, 0, count - 1);
    const floats       queries = reals(size_t(n_queries) * length, 1), scores = reals(count * FV_QUERIES, 1);
    const fv_half_rows later = {cache.data(), size_t(length), index.data(), 1, length, nullptr};
    const fv_half_rows rows = {cache.data(), size_t(length), index.data(), count, length, count % 2 ? &later : nullptr};

    compare("half_dot", 2e-5, [&](const fv_kernels & kernels) {
        floats y(scores.size());
        kernels.half_dot(&rows, queries.data(), length, n_queries, y.data());
        return y;
    });
    compare("half_mix", 2e-5, [&](const fv_kernels & kernels) {
        floats y(queries.size());
        kernels.half_mix(&rows, scores.data(), n_queries, y.data(), length);
        return y;
    });
    compare("blend", 1e-6, [&](const fv_kernels & kernels) {
        floats y(queries.rbegin(), queries.rend());
        kernels.blend(queries.data(), 0.3f, -0.8f, int(y.size()), y.data());
        return y;
    });
    const auto blocks = weight_rows({8, "Q8_0", 32, 34}, count, -1);
    compare("q8_0_to_half", 0, [&](const fv_kernels & kernels) {
        std::vector<uint16_t> y(count * 32);
        kernels.q8_0_to_half(blocks.data(), int(y.size()), y.data());
        return y;
    });
}

void check_softmax(int count, float size) {
    floats     scores = reals((count + 3) / 4 * 4 * FV_QUERIES, size);
    const auto with   = [&](auto change) {
        return [&, change](const fv_kernels & kernels) {
            floats y = scores, sums(2 * FV_QUERIES);
            change(kernels, y.data(), sums.data());
            y.resize(count * FV_QUERIES);
            y.insert(y.end(), sums.begin(), sums.end());
            return y;
        };
    };
    compare("soft_cap", 2e-5, with([&](auto & kernels, float * y, float *) { kernels.soft_cap(y, count, 30); }));
    for (int r = 0; r < count; ++r) {
        scores[r * FV_QUERIES + r % 2] = scores[r * FV_QUERIES + 3] = -INFINITY;
    }
    compare("exponentiate", 4e-6, with([&](auto & kernels, float * y, float * sums) {
                kernels.exponentiate(y, count, sums, sums + FV_QUERIES);
            }));
}

void check_recurrent(int n_rows, int size, int n_taps) {
    const floats state = reals(size_t(n_rows) * size, 1), vectors = reals(2 * size + n_rows, 0.3f);
    compare("delta_rule", 1e-5, [&](const fv_kernels & kernels) {
        const fv_delta_token token = {
            vectors.data(), vectors.data() + size, vectors.data() + 2 * size, 0.9f, 0.6f, 0.2f};

        floats next(state.size()), y(n_rows);
        kernels.delta_rule(&token, n_rows, size, state.data(), next.data(), y.data());
        kernels.delta_rule(&token, n_rows, size, next.data(), next.data(), y.data());
        y.insert(y.end(), next.begin(), next.end());
        return y;
    });
    const int    n       = size - n_taps;
    const floats weights = reals(size_t(n_taps) * n, 1);
    compare("convolve", 1e-6, [&](const fv_kernels & kernels) {
        std::vector<const float *> columns;
        for (int tap = 0; tap < n_taps; ++tap) {
            columns.push_back(&state.back() + 1 - n - 3 * tap);
        }
        floats y(n);
        kernels.convolve(columns.data(), weights.data(), n_taps, n, y.data());
        return y;
    });
}

void check_hadamard(int n) {
    const floats x = reals(n, 1);
    compare("hadamard", 2e-6, [&](const fv_kernels & kernels) {
        floats y(n);
        kernels.hadamard(x.data(), n, y.data());
        return y;
    });
}

} // namespace

int main() {
    for (int round = 0; round < 30; ++round) {
        for (const float size : {0.0f, 1e-5f, 1.0f, 1e5f}) {
            check_rows(between(1, 300), size);
        }
        check_codes(between(1, 5), between(1, FV_MAX_CODE_BITS / 8) * 8, false);
        check_softmax(between(1, FV_SOFTMAX_ROWS), round % 2 ? 3.0f : 300.0f);
        check_recurrent(between(1, 4) * FV_DELTA_ROWS, between(1, 8) * FV_HALF_MULTIPLE, between(1, 5));
        check_hadamard(FV_HALF_MULTIPLE << round % 8);
        check_index(between(1, 40));
        check_residuals(between(1, round % 4 ? 40 : 4), between(1, FV_MOST_DEPTH));
        check_attention(between(1, 90), between(1, 16) * FV_HALF_MULTIPLE, between(1, FV_QUERIES));
    }
    for (int format = 0; format < VARIANT.n_formats; ++format) {
        const int cols = VARIANT.formats[format].format.block_cols;
        for (const int count : {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 17, 64}) {
            check_matmul(format, between(1, 5), between(1, (cols == 1 ? 100 : 600) / cols), count, -1);
        }
        for (const int byte : {0x00, 0x7f, 0x80, 0xff}) {
            for (const int count : {1, 2, 5, 6}) {
                check_matmul(format, 1, VARIANT.formats[format].format.has_strips ? 8192 / cols : 2, count, byte);
            }
        }
        // More inputs and columns than the scratch memory holds at once.
        check_matmul(format, 1, 1, FV_MATMUL_INPUTS, -1);
        check_matmul(format, 1, cols == 1 ? 1 : 16384 / cols, 17, -1);
    }
    check_codes(1, FV_MAX_CODE_BITS, true);
    std::printf("%s: %d checks passed\n", VARIANT.name, n_checks);
}
