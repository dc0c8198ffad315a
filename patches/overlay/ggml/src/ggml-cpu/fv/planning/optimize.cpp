// Prepares a graph for fusing, before its memory is allocated.
#include "../compute.h"
#include "ggml-backend-impl.h"
#include "planner.h"

namespace fv {
namespace {

bool multiplies_weights(const ggml_tensor * node) {
    const ggml_tensor * weights = node->src[0];
    return node->op == GGML_OP_MUL_MAT && weights->op == GGML_OP_NONE &&
           kernels_for(weights->type, weights->ne[0], weights->ne[1]);
}

// Moves later matmuls of the same input, such as K's and V's, to just after this one. Returns the last one's place.
int gather_matmuls(ggml_cgraph * graph, int first) {
    const ggml_tensor * x = graph->nodes[first]->src[1];

    int last = first;
    for (int i = first + 1; i < std::min(graph->n_nodes, first + PATTERN_NODES / 2); ++i) {
        const ggml_tensor * node = graph->nodes[i];
        if (last - first + 1 == MOST_MATRICES || (node->view_src == base_of(x) && !ggml_op_is_empty(node->op))) {
            break;
        }
        if (multiplies_weights(node) && node->src[1] == x) {
            std::rotate(graph->nodes + ++last, graph->nodes + i, graph->nodes + i + 1);
        }
    }
    return last;
}

} // namespace
} // namespace fv

void ggml_fv_graph_optimize(ggml_backend_t, ggml_cgraph * graph, ggml_backend_graph_optimize_params * params) {
    for (int i = 0; i < graph->n_nodes; ++i) {
        if (fv::multiplies_weights(graph->nodes[i])) {
            i = fv::gather_matmuls(graph, i);
        }
    }
    fv::plan asking;
    fv::make_plan(graph, {true, params}, asking);
}
