// The plain twin of every vector kernel: what they are tested against, and what other CPUs run.
#include "kernels.h"
#include "table.h"

#include <algorithm>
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

void rms_norm(const float * x, const float * gain, const float * residual, float eps, int n, float * y) {
    const float norm = inverse_rms(x, n, eps);
    for (int i = 0; i < n; ++i) {
        y[i] = x[i] * norm * gain[i] + (residual ? residual[i] : 0.0f);
    }
}

fv_row_scale quantize(const float * x, int n, bool with_norm, int cols, int8_t * q) {
    const float norm = with_norm ? inverse_rms(x, n, FV_NORM_EPS) : 1;
    float       peak = 0;
    for (int i = 0; i < n; ++i) {
        peak = std::max(peak, std::fabs(x[i]));
    }
    fv_row_scale scale = {std::max(peak * norm, FV_MIN_PEAK) / 127, 0};
    for (int i = 0; i < cols; ++i) {
        q[i] = i < n ? int8_t(std::lrint(x[i] * norm / scale.step)) : int8_t(0);
        scale.sum += q[i];
    }
    return scale;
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

void rotate(const float * x, const float * turn, int n, float * y) {
    const int half = n / 2;
    for (int i = 0; i < half; ++i) {
        const float a = x[i], b = x[half + i];
        y[i]        = a * turn[i] - b * turn[half + i];
        y[half + i] = a * turn[half + i] + b * turn[i];
    }
}

uint16_t half_of(float value) {
    const int   sign = std::signbit(value) ? 0x8000 : 0;
    const float size = std::fabs(value);
    if (!(size < 65520.0f)) {
        return uint16_t(sign | (std::isnan(size) ? 0x7e00 : 0x7c00));
    }
    // A mantissa that rounds up to 2048 carries into the exponent by itself.
    const int exponent = size < 0x1p-14f ? -14 : std::ilogb(size);
    return uint16_t(sign | (((exponent + 14) << 10) + std::lrint(std::ldexp(size, 10 - exponent))));
}

float float_of(uint16_t half) {
    const bool     finite = (half & 0x7c00) != 0x7c00;
    const uint32_t bits   = uint32_t(half & 0x8000) << 16 | uint32_t(half & 0x7fff) << 13 | (finite ? 0 : 0x70000000);
    float          value;
    std::memcpy(&value, &bits, sizeof value);
    return value * 0x1p112f;
}

void to_half(const float * x, int n, uint16_t * y) {
    std::transform(x, x + n, y, half_of);
}

template <fv_packing P> uint8_t digit_at(const uint8_t * block, int row, int col) {
    const int quad = col / 4;
    if (P == FV_2BIT) {
        return block[quad / 4 * FV_LINE + row * 4 + col % 4] >> (quad % 4 * 2) & 3;
    }
    static const int powers[5] = {1, 3, 9, 27, 81};
    const bool       last      = quad == 15;
    const int        byte      = last ? block[3 * FV_LINE + row] : block[quad / 5 * FV_LINE + row * 4 + col % 4];
    return uint8_t((byte * powers[last ? col % 4 : quad % 5] & 255) * 3 >> 8);
}

template <fv_packing P> void ternary_unpack(const uint8_t * strips, int n_strips, int cols, uint8_t * digits) {
    for (int block = 0; block < n_strips * (cols / FV_BLOCK_COLS); ++block, strips += FV_BLOCK_BYTES<P>) {
        for (int quad = 0; quad < FV_BLOCK_COLS / 4; ++quad) {
            for (int i = 0; i < FV_LINE; ++i) {
                *digits++ = digit_at<P>(strips, i / 4, quad * 4 + i % 4);
            }
        }
    }
}

void add_products(const uint8_t * digits, const int8_t * values, int cols, int32_t * sums) {
    for (int col = 0; col < cols; col += 4) {
        for (int row = 0; row < FV_STRIP_ROWS; ++row, digits += 4) {
            for (int i = 0; i < 4; ++i) {
                sums[row] += digits[i] * values[col + i];
            }
        }
    }
}

void store_strip(const int32_t * sums, fv_row_scale input, float scale, float * y) {
    for (int row = 0; row < FV_STRIP_ROWS; ++row) {
        y[row] = float(sums[row] - input.sum) * (input.step * scale);
    }
}

constexpr int ONE_PASS_BATCH = FV_DIRECT_BATCH;

template <fv_packing P>
void ternary_dot(const uint8_t * strips, int n_strips, const fv_inputs * x, float scale, float * y, size_t y_stride) {
    for (int strip = 0; strip < n_strips; ++strip, y += FV_STRIP_ROWS) {
        int32_t sums[FV_DIRECT_BATCH][FV_STRIP_ROWS] = {};
        for (int col = 0; col < x->cols; col += FV_BLOCK_COLS, strips += FV_BLOCK_BYTES<P>) {
            uint8_t digits[FV_STRIP_ROWS * FV_BLOCK_COLS];
            ternary_unpack<P>(strips, 1, FV_BLOCK_COLS, digits);
            for (int t = 0; t < x->count; ++t) {
                add_products(digits, x->values + size_t(t) * x->cols + col, FV_BLOCK_COLS, sums[t]);
            }
        }
        for (int t = 0; t < x->count; ++t) {
            store_strip(sums[t], x->scales[t], scale, y + t * y_stride);
        }
    }
}

void digit_matmul(const uint8_t * digits, int n_strips, const fv_inputs * x, float scale, float * y, size_t y_stride) {
    for (int row = 0; row < n_strips * FV_STRIP_ROWS; row += FV_STRIP_ROWS) {
        for (int t = 0; t < x->count; ++t) {
            int32_t sums[FV_STRIP_ROWS] = {};
            add_products(digits + size_t(row) * x->cols, x->values + size_t(t) * x->cols, x->cols, sums);
            store_strip(sums, x->scales[t], scale, y + t * y_stride + row);
        }
    }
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

template <fv_block_type TYPE> int block_weight(const uint8_t * block, int i) {
    if (TYPE == FV_Q8_0) {
        return int8_t(block[2 + i]);
    }
    if (TYPE == FV_Q4_0) {
        return (block[2 + i % 16] >> (i / 16 * 4) & 15) - 8;
    }
    return (block[6 + i % 16] >> (i / 16 * 4) & 15) + (block[2 + i / 8] >> (i % 8) & 1) * 16 - 16;
}

template <fv_block_type TYPE>
void block_dot(const uint8_t * matrix, const int32_t * listed, int n_rows, int n_blocks, const fv_block_input * x,
               const float * x_scales, float * y) {
    for (int r = 0; r < n_rows; ++r) {
        const uint8_t * block   = matrix + size_t(listed ? listed[r] : r) * n_blocks * FV_BLOCK_TYPE_BYTES[TYPE];
        float           sums[8] = {};
        for (int b = 0; b < n_blocks; ++b, block += FV_BLOCK_TYPE_BYTES[TYPE]) {
            const float scale = float_of(uint16_t(block[0] | block[1] << 8)) * x_scales[b];
            for (int lane = 0; lane < 8; ++lane) {
                int sum = 0;
                for (int i = 4 * lane; i < 4 * lane + 4; ++i) {
                    sum += block_weight<TYPE>(block, i) * x[b].values[i];
                }
                sums[lane] = std::fma(scale, float(sum), sums[lane]);
            }
        }
        y[r] = ((sums[0] + sums[4]) + (sums[2] + sums[6])) + ((sums[1] + sums[5]) + (sums[3] + sums[7]));
    }
}

template <fv_block_type TYPE>
void block_batch(const uint8_t * matrix, int n_rows, int n_blocks, const fv_block_input * x, const float * x_scales,
                 int n_inputs, float * y, size_t y_stride) {
    for (int t = 0; t < n_inputs; ++t, x += n_blocks, x_scales += n_blocks) {
        block_dot<TYPE>(matrix, nullptr, n_rows, n_blocks, x, x_scales, y + t * y_stride);
    }
}

constexpr fv_ggml_products ggml_products = {{block_dot<FV_Q5_0>, block_dot<FV_Q8_0>},
                                            {block_batch<FV_Q5_0>, block_batch<FV_Q8_0>}};

void quantize_blocks(const float * x, int n_blocks, int8_t * q, fv_row_scale * scales) {
    for (int b = 0; b < n_blocks; ++b, x += FV_BLOCK_VALUES, q += FV_BLOCK_VALUES) {
        float peak = FV_MIN_BLOCK_PEAK;
        for (int i = 0; i < FV_BLOCK_VALUES; ++i) {
            peak = std::max(peak, std::fabs(x[i]));
        }
        scales[b] = {peak / 127, 0};
        for (int i = 0; i < FV_BLOCK_VALUES; ++i) {
            q[i] = int8_t(std::lrint(x[i] * (127 / peak)));
            scales[b].sum += FV_NIBBLE_BIAS * q[i];
        }
    }
}

template <fv_block_type TYPE>
void block_matmul(const uint8_t * block, int n_rows, const fv_inputs * x, float * y, size_t y_stride, void *) {
    const int n_blocks = x->cols / FV_BLOCK_VALUES;
    for (int r = 0; r < n_rows; ++r) {
        for (int b = 0; b < n_blocks; ++b, block += FV_BLOCK_TYPE_BYTES[TYPE]) {
            int8_t weights[FV_BLOCK_VALUES];
            for (int i = 0; i < FV_BLOCK_VALUES; ++i) {
                weights[i] = int8_t(block_weight<TYPE>(block, i));
            }
            const float scale = float_of(uint16_t(block[0] | block[1] << 8));
            for (int t = 0; t < x->count; ++t) {
                const int8_t * values = x->values + size_t(t) * x->cols + b * FV_BLOCK_VALUES;
                const int      sum    = std::inner_product(weights, weights + FV_BLOCK_VALUES, values, 0);
                float &        output = y[t * y_stride + r];
                output                = (b ? output : 0) + float(sum) * (scale * x->scales[t * n_blocks + b].step);
            }
        }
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

void softmax(const float * scores, int n_rows, float scale, float * weights) {
    const int n = n_rows * FV_QUERIES;
    for (int q = 0; q < FV_QUERIES; ++q) {
        float peak = -INFINITY, total = 0;
        for (int i = q; i < n; i += FV_QUERIES) {
            peak = std::max(peak, scores[i]);
        }
        for (int i = q; i < n; i += FV_QUERIES) {
            total += weights[i] = std::exp((scores[i] - peak) * scale);
        }
        for (int i = q; i < n; i += FV_QUERIES) {
            weights[i] /= total;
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

const fv_kernels fv_kernels_scalar = FV_KERNEL_TABLE("scalar", nullptr, &ggml_products, block_matmul);
