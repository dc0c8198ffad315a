// Who reads a tensor, which decides whether a fused step may leave it unwritten.
#pragma once

#include "ggml-impl.h"

#include <algorithm>
#include <optional>
#include <vector>

namespace fv {

// No pattern spans more nodes than this, which keeps planning linear in the size of the graph.
constexpr int PATTERN_NODES = 128;

// The tensor that owns the memory.
inline const ggml_tensor * base_of(const ggml_tensor * tensor) {
    return tensor->view_src ? tensor->view_src : tensor;
}

// Whether it has its values before the graph starts.
inline bool is_given(const ggml_tensor * tensor) {
    return base_of(tensor)->op == GGML_OP_NONE;
}

inline bool has_float_rows(const ggml_tensor * tensor) {
    return tensor->type == GGML_TYPE_F32 && tensor->nb[0] == sizeof(float);
}

struct reading {
    const ggml_tensor * node;
    const ggml_tensor * view; // what it reads
};

// The nodes that read a node's result, through any views. Nothing if some use lies beyond our sight.
inline std::optional<std::vector<reading>> readers_of(const ggml_cgraph * graph, int index) {
    const ggml_tensor *  result = graph->nodes[index];
    std::vector<reading> readers;

    int  unseen    = ggml_node_get_use_count(graph, index);
    bool is_output = result->flags & GGML_TENSOR_FLAG_OUTPUT;
    for (int i = index + 1; unseen > 0 && i < std::min(graph->n_nodes, index + PATTERN_NODES); ++i) {
        const ggml_tensor * node = graph->nodes[i];
        for (const ggml_tensor * source : node->src) {
            if (source && base_of(source) == result) {
                --unseen;
                if (!ggml_op_is_empty(node->op)) {
                    readers.push_back({node, source});
                }
            }
        }
        if (node->view_src == result) {
            unseen += ggml_node_get_use_count(graph, i);
            is_output |= node->flags & GGML_TENSOR_FLAG_OUTPUT;
        }
    }
    return unseen == 0 && !is_output && !result->view_src ? std::optional(readers) : std::nullopt;
}

inline std::optional<reading> only_reader(const ggml_cgraph * graph, int index) {
    const auto readers = readers_of(graph, index);
    return readers && readers->size() == 1 ? std::optional(readers->front()) : std::nullopt;
}

} // namespace fv
