// Who reads and writes a tensor, which decides whether nodes may be fused.
#pragma once

#include "ggml-impl.h"
#include "step.h"

#include <algorithm>
#include <optional>

namespace fv {

// No pattern spans more nodes than this, which keeps planning linear in the size of the graph.
constexpr int PATTERN_NODES = 128;

inline bool has_work(const ggml_tensor * node) {
    return !ggml_op_is_empty(node->op) && (node->flags & GGML_TENSOR_FLAG_COMPUTE) && !ggml_is_empty(node);
}

// The tensor that owns the memory.
inline const ggml_tensor * base_of(const ggml_tensor * tensor) {
    return tensor->view_src ? tensor->view_src : tensor;
}

inline bool overlap(const ggml_tensor * a, const ggml_tensor * b) {
    const auto first = reinterpret_cast<uintptr_t>(a->data), second = reinterpret_cast<uintptr_t>(b->data);
    return first < second + ggml_nbytes(b) && second < first + ggml_nbytes(a);
}

// Whether it has its values before the graph starts.
inline bool is_given(const ggml_tensor * tensor) {
    return tensor->data && base_of(tensor)->op == GGML_OP_NONE;
}

inline bool has_one_use(const ggml_cgraph * graph, const step & step) {
    return ggml_node_has_n_uses(graph, step.index, 1);
}

struct reading {
    const ggml_tensor * node;
    const ggml_tensor * view; // what it reads
};

// The nodes with work that read a step's result, through any views. Nothing if some use lies beyond our sight.
inline std::optional<std::vector<reading>> readers_of(const ggml_cgraph * graph, const step & step) {
    std::vector<reading> readers;

    int  unseen    = ggml_node_get_use_count(graph, step.index);
    bool is_output = step.node->flags & GGML_TENSOR_FLAG_OUTPUT;
    for (int i = step.index + 1; unseen > 0 && i < std::min(graph->n_nodes, step.index + PATTERN_NODES); ++i) {
        const ggml_tensor * node = graph->nodes[i];
        for (const ggml_tensor * source : node->src) {
            if (source && base_of(source) == step.node) {
                --unseen;
                if (has_work(node)) {
                    readers.push_back({node, source});
                }
            }
        }
        if (node->view_src == step.node) {
            unseen += ggml_node_get_use_count(graph, i);
            is_output |= node->flags & GGML_TENSOR_FLAG_OUTPUT;
        }
    }
    return unseen == 0 && !is_output && !step.node->view_src ? std::optional(readers) : std::nullopt;
}

} // namespace fv
