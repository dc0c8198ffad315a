// What a plan is made of. A step is one node of a graph, or several that run as one; a field that may be null says so.
#pragma once

#include "../kernels/kernels.h"
#include "ggml-fv-residuals.h"
#include "ggml-fv.h"

#include <optional>
#include <variant>
#include <vector>

namespace fv {

// A node that is left to ggml's own code.
struct ggml_step {
    ggml_tensor * node;
};

// out = rms_norm(x) * weight + added, row by row. The last two may be null, or repeat their rows as ggml's do.
struct norm_step {
    const ggml_tensor * x;
    const ggml_tensor * weight;
    const ggml_tensor * added;
    const ggml_tensor * out;

    std::optional<float> eps; // with none, there is only the addition
};

constexpr int MOST_MATRICES = 4; // that share one input

struct matmul_step {
    struct stage : norm_step {
        bool is_kept; // else nothing but this step reads `out`, which is left unwritten
    };

    struct product {
        const fv_matmul_kernels * kernels;
        const ggml_tensor *       weights;
        const ggml_tensor *       out;
    };

    const ggml_tensor *  x;
    std::vector<stage>   stages; // that make x, one from another
    std::vector<product> products;

    // Then there are two products, and both name as `out` what becomes activation(the first) * the second.
    std::optional<fv_activation> gate;

    const ggml_tensor * experts = nullptr; // if not null, those that were chosen for each token
    const ggml_tensor * wanted  = nullptr; // if not null, the only rows whose results are read
};

// Each head of a token's queries, keys or values: normed, rotated, scaled and stored, or some of those.
struct heads_step {
    struct chain {
        const ggml_tensor * x;
        const ggml_tensor * out;

        std::optional<float> eps;
        const ggml_tensor *  norm_weight = nullptr;
        const ggml_tensor *  rope        = nullptr; // the node that gives each token's cosines and sines
        std::optional<float> scale;
        const ggml_tensor *  cells = nullptr; // then `out` is a half-precision cache, with a row for each token here

        bool has_heads = true; // else x has a row for each token
    };

    std::vector<chain> chains;
};

struct attention_step {
    const ggml_tensor * node;
    const ggml_tensor * own_cells = nullptr; // if known, where each token's key was just stored
    const ggml_tensor * wanted    = nullptr; // if not null, the only tokens whose results are read
};

// out = the sum of each token's results from its experts, each times its weight.
struct mixing_step {
    const ggml_tensor * results;
    const ggml_tensor * weights;
    const ggml_tensor * out;
};

struct glu_step {
    const ggml_tensor * node;
    fv_activation       activation;
};

struct hadamard_step {
    const ggml_tensor * node;
};

struct conv_step {
    const ggml_tensor * node;
    const ggml_tensor * store =
        nullptr; // if not null, history and tokens are read unjoined, and the new history goes here
};

struct delta_net_step {
    const ggml_tensor * node;
    const ggml_tensor * gather = nullptr; // if not null, the states are read where this would find them
    const ggml_tensor * store  = nullptr; // and written here
};

// Each token's code, as signs.
struct expand_codes_step {
    const ggml_fv_codes * vocabulary;
    const ggml_tensor *   tokens;
    const ggml_tensor *   out;
};

struct code_logits_step {
    const ggml_fv_codes * vocabulary;
    const ggml_tensor *   queries;
    const ggml_tensor *   out;
};

struct frozen_lookup_step {
    const ggml_fv_residuals * table;
    const ggml_tensor *       tokens; // null stands for the first
    const ggml_tensor *       out;
};

struct frozen_head_step {
    const ggml_fv_residuals * table;
    const ggml_tensor *       states;
    const ggml_tensor *       out;
    const fv_matmul_kernels * map_kernels;
    const fv_matmul_kernels * byte_kernels;
};

struct index_step {
    const ggml_tensor *       node;
    const ggml_fv_index_job * job;
    const fv_matmul_kernels * map_kernels;
    const fv_matmul_kernels * head_kernels; // null leaves the rows to ggml's dot product
};

struct indexed_head_step : index_step {};
struct head_rows_step : index_step {};
struct frozen_rows_step : index_step {};

using step_work =
    std::variant<ggml_step, norm_step, matmul_step, heads_step, attention_step, mixing_step, glu_step, hadamard_step,
                 conv_step, delta_net_step, expand_codes_step, code_logits_step, frozen_lookup_step, frozen_head_step,
                 indexed_head_step, head_rows_step, frozen_rows_step>;

} // namespace fv
