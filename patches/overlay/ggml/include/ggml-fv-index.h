// What the code index's two operations work on. A node's `job` points to one of these, in ordinary memory, so no
// other backend ever sees the index. The head is the model's own output matrix.
#pragma once

#include "ggml.h"

#include <algorithm>
#include <cmath>
#include <vector>

constexpr float GGML_FV_LEAST_PROBABILITY = 8e-6f; // of a token that is worth computing

// docs/format.md defines the arrays. Those over tokens are padded to whole groups, and the map's rows to 16 values.
struct ggml_fv_index {
    int n_vocab;
    int width;
    int bits;

    const uint8_t *  codes;
    const float *    prior;
    const uint16_t * scale;
    const uint16_t * spread;
    const uint16_t * map;
    const float *    mean_state;
    const float *    mean_row;
    float            query_scale;
    float            typical_spread;
    float            widest_spread;
    int              fewest_rows; // of the best-ranked that are computed, however sure the model is

    ggml_type       head_type;
    const uint8_t * head; // row by row, as in the file

    const struct ggml_fv_residuals * residuals; // if not null, these stand for the head

    // Halves that are not negative have the order of their bits.
    void set_typical_spread(float typical) {
        typical_spread = typical;
        widest_spread  = std::max(typical, ggml_fp16_to_fp32(*std::max_element(spread, spread + n_vocab)));
    }
};

// How a graph turns the head's outputs into logits: it adds a bias, then applies increasing functions.
struct ggml_fv_finish {
    struct step {
        enum { AFFINE, TANH, SIGMOID } kind;
        float slope;
        float shift;
    };

    const float *     bias = nullptr;
    std::vector<step> steps;

    float after_bias(float value) const {
        for (const step & each : steps) {
            value = each.kind == step::AFFINE ? value * each.slope + each.shift
                    : each.kind == step::TANH ? std::tanh(value)
                                              : 1 / (1 + std::exp(-value));
        }
        return value;
    }

    float steepest_slope() const {
        float slope = 1;
        for (const step & each : steps) {
            slope *= each.slope;
        }
        return slope;
    }

    float logit(float output, int token) const { return after_bias(bias ? output + bias[token] : output); }
};

struct ggml_fv_seen_token {
    int32_t token;
    int32_t position; // where it first came
};

// What is kept beside a row of logits, so that its estimates can be replaced later.
struct ggml_fv_index_row {
    // Given to the operation: the tokens of its sequence, in order of id, and its own position. May be null.
    const std::vector<ggml_fv_seen_token> * seen     = nullptr;
    int32_t                                 position = 0;

    bool               has_estimates = false;
    std::vector<float> hidden_state;
    int                leader  = 0;
    float              trusted = 0; // a logit that no estimated token can plausibly reach
};

struct ggml_fv_index_job {
    const ggml_fv_index * index = nullptr;
    ggml_fv_finish        finish;
    ggml_fv_index_row *   rows = nullptr; // one for each hidden state
};
