// The plain twin of every vector kernel: what they are tested against, and what other CPUs run.
#include "../formats/q8_0.h"
#include "../kernels.h"
#include "matmul.h"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <cstring>
#include <numeric>

namespace {

float inverse_rms(const float * x, int n, float eps) {
    double squares = 0;
    for (int i = 0; i < n; ++i) {
        squares += double(x[i]) * x[i];
    }
    return 1.0f / std::sqrt(float(squares / n) + eps);
}

void rms_norm(const float * x, const float * weight, const float * residual, float eps, int n, float * y) {
    const float norm = inverse_rms(x, n, eps);
    for (int i = 0; i < n; ++i) {
        y[i] = x[i] * norm * (weight ? weight[i] : 1.0f) + (residual ? residual[i] : 0.0f);
    }
}

float activate(fv_activation kind, float g) {
    if (kind == FV_GELU) {
        return 0.5f * g * (1 + std::tanh(0.7978845608f * (g + 0.044715f * g * g * g)));
    }
    return kind == FV_SILU ? g / (1 + std::exp(-g)) : g < 0 ? 0 : g * g;
}

template <fv_activation KIND> void gate_mul(const float * gate, const float * up, int n, float * y) {
    for (int i = 0; i < n; ++i) {
        y[i] = activate(KIND, gate[i]) * up[i];
    }
}

void rope(const float * x, const float * table, int first, int second, float * y) {
    const float a = x[first], b = x[second];
    y[first]  = a * table[first] - b * table[second];
    y[second] = a * table[second] + b * table[first];
}

void rope_halves(const float * x, const float * table, int n, float * y) {
    for (int i = 0; i < n / 2; ++i) {
        rope(x, table, i, n / 2 + i, y);
    }
}

void rope_pairs(const float * x, const float * table, int n, float * y) {
    for (int i = 0; i < n; i += 2) {
        rope(x, table, i, i + 1, y);
    }
}

void hadamard(const float * x, int n, float * y) {
    std::transform(x, x + n, y, [&](float value) { return value / std::sqrt(float(n)); });
    for (int distance = 1; distance < n; distance *= 2) {
        for (int i = 0; i < n; ++i) {
            if (i & distance) {
                const float a = y[i - distance], b = y[i];
                y[i - distance] = a + b;
                y[i]            = a - b;
            }
        }
    }
}

void to_half(const float * x, int n, uint16_t * y) {
    std::transform(x, x + n, y, half_of);
}

void code_logits(const uint8_t * groups, int n_groups, int code_bytes, const fv_code_query * query,
                 const int16_t * prior, float prior_step, float * logits) {
    for (int token = 0; token < n_groups * FV_GROUP_TOKENS; ++token) {
        const int       member = token % FV_GROUP_TOKENS;
        const uint8_t * column = groups + size_t(token - member) * code_bytes + member % 16 * 4 + member / 16;
        int32_t         sum    = 0;
        for (int byte = 0; byte < code_bytes; ++byte) {
            for (int nibble = 0; nibble < 2; ++nibble) {
                const auto & table = query->tables[byte][nibble];
                const int    value = column[byte * FV_LINE] >> (4 * nibble) & 15;
                sum += (table[1][value] << FV_TABLE_BITS) + table[0][value] - FV_TABLE_BIAS;
            }
        }
        logits[token] = float(sum) * query->step + query->offset + (prior ? prior[token] * prior_step : 0.0f);
    }
}

void index_estimates(const fv_estimate_terms * terms, int n, float * values, float * keys) {
    for (int i = 0; i < n; ++i) {
        const float estimate = values[i] * float_of(terms->scale[i]) + terms->prior[i] + terms->offset;
        values[i]            = estimate + terms->lift * float_of(terms->spread[i]);
        keys[i]              = estimate + terms->reach * float_of(terms->spread[i]);
    }
}

int index_select(const float * keys, int first, int n, float low, float high, int32_t * tokens) {
    int count = 0;
    for (int token = first; token < first + n; ++token) {
        if (keys[token] >= low && keys[token] < high) {
            tokens[count++] = token;
        }
    }
    return count;
}

void decode_residual(const uint8_t * planes, int depth, int n, int8_t * levels) {
    for (int at = 0; at < n; ++at) {
        const auto path = [&](int back) { return at % 32 >= back ? bit_at(planes, at - back) : 0; };

        int index = path(1) + 2 * (path(0) ^ path(2));
        for (int plane = 1; plane < depth; ++plane) {
            index += bit_at(planes + plane * n / 8, at) << (plane + 1);
        }
        levels[at % 8 * (n / 8) + at / 8] = int8_t(2 * index + 1 - (2 << depth));
    }
}

void residual_logits(const fv_residual_terms * terms, int n, const float * scans, const float * dots, float * logits) {
    for (int i = 0; i < n; ++i) {
        const float coded = std::fma(scans[i], float_of(terms->code_scale[i]), terms->prior[i] + terms->offset);
        logits[i]         = std::fma(dots[i], float_of(terms->steps[i]), coded);
    }
}

void half_dot(const fv_half_rows * rows, const float * queries, size_t query_stride, int n_queries, float * scores) {
    for (int r = 0; r < rows->count; ++r, scores += FV_QUERIES) {
        const uint16_t * row = rows->base + rows->index[r] * rows->stride;
        std::fill_n(scores, FV_QUERIES, 0.0f);
        for (int i = 0; i < rows->length; ++i) {
            const float value = float_of(row[i]);
            for (int q = 0; q < n_queries; ++q) {
                scores[q] += value * queries[q * query_stride + i];
            }
        }
    }
}

void soft_cap(float * scores, int n_rows, float cap) {
    std::transform(scores, scores + n_rows * FV_QUERIES, scores, [&](float x) { return cap * std::tanh(x); });
}

void exponentiate(float * scores, int n_rows, float * peaks, float * totals) {
    for (int q = 0; q < FV_QUERIES; ++q) {
        peaks[q]  = -FLT_MAX;
        totals[q] = 0;
        for (int i = q; i < n_rows * FV_QUERIES; i += FV_QUERIES) {
            peaks[q] = std::max(peaks[q], scores[i]);
        }
        for (int i = q; i < n_rows * FV_QUERIES; i += FV_QUERIES) {
            totals[q] += scores[i] = std::exp(scores[i] - peaks[q]);
        }
    }
}

void half_mix(const fv_half_rows * rows, const float * weights, int n_queries, float * y, size_t y_stride) {
    for (int q = 0; q < n_queries; ++q, y += y_stride) {
        std::fill_n(y, rows->length, 0.0f);
        for (int r = 0; r < rows->count; ++r) {
            const uint16_t * row = rows->base + rows->index[r] * rows->stride;
            for (int i = 0; i < rows->length; ++i) {
                y[i] += weights[r * FV_QUERIES + q] * float_of(row[i]);
            }
        }
    }
}

void blend(const float * x, float x_weight, float y_weight, int n, float * y) {
    for (int i = 0; i < n; ++i) {
        y[i] = y[i] * y_weight + x[i] * x_weight;
    }
}

void q8_0_to_half(const uint8_t * blocks, int n, uint16_t * y) {
    for (int i = 0; i < n; ++i) {
        constexpr int COLS = q8_0::FORMAT.block_cols;
        y[i]               = half_of(q8_0::weight(blocks + i / COLS * q8_0::FORMAT.block_bytes, i % COLS));
    }
}

void convolve(const float * const * columns, const float * weights, int n_taps, int n, float * y) {
    for (int i = 0; i < n; ++i) {
        y[i] = 0;
        for (int tap = 0; tap < n_taps; ++tap) {
            y[i] += columns[tap][i] * weights[tap * n + i];
        }
    }
}

void delta_rule(const fv_delta_token * token, int n_rows, int size, const float * from, float * to, float * y) {
    for (int r = 0; r < n_rows; ++r, from += size, to += size) {
        const float recalled = std::inner_product(from, from + size, token->key, 0.0f) * token->decay;
        for (int i = 0; i < size; ++i) {
            to[i] = from[i] * token->decay + token->key[i] * token->beta * (token->value[r] - recalled);
        }
        y[r] = std::inner_product(to, to + size, token->query, 0.0f) * token->scale;
    }
}

uint32_t read_lines(const uint8_t * data, size_t n_lines) {
    uint32_t total = 0;
    for (size_t i = 0; i < n_lines * FV_LINE; i += sizeof total) {
        uint32_t word;
        std::memcpy(&word, data + i, sizeof word);
        total += word;
    }
    return total;
}

} // namespace

#include "../table.h"

constexpr fv_kernels fv_kernels_scalar = kernel_table("scalar", 0);
