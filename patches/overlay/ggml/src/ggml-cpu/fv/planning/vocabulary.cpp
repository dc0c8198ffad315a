// A frozen vocabulary in a graph becomes the work that stands behind it: a code and a map to look a token up, and a map
// and the codes for the logits. The maps are matmuls like any other, and take part in patterns.
#include "planner.h"

namespace fv {
namespace {

step_work residual_work(const ggml_tensor * node) {
    const auto * table = static_cast<const ggml_fv_residuals *>(base_of(node->src[0])->extra);
    if (node->op == GGML_OP_MUL_MAT) {
        GGML_ASSERT(table->has_codes() && has_float_rows(node->src[1]) && !node->src[0]->view_src);
        return frozen_head_step{table, node->src[1], node, fv_find_format(&selected_kernels(), GGML_TYPE_F16),
                                fv_find_format(&selected_kernels(), FV_SIGNED_BYTES)};
    }
    const bool copies_first_row = node->op == GGML_OP_CPY && ggml_nelements(node) == table->width;
    GGML_ASSERT((node->op == GGML_OP_GET_ROWS || copies_first_row) && has_float_rows(node));
    return frozen_lookup_step{table, copies_first_row ? nullptr : node->src[1], node};
}

} // namespace

void add_vocabulary_nodes(planner & at, int index) {
    ggml_tensor * node = at.graph->nodes[index];
    if (node->src[0]->type == GGML_TYPE_FV_RESIDUAL) {
        return at.nodes.push_back({node, index, node_kind::VOCABULARY, residual_work(node)});
    }
    const auto *  vocabulary = static_cast<const ggml_fv_codes *>(node->src[0]->extra);
    const int64_t bits       = vocabulary->codes->ne[0];

    if (node->op == GGML_OP_GET_ROWS) {
        ggml_tensor * signs = at.plan.add_tensor(*node, bits);

        matmul_step mapping = {
            signs,
            {},
            {{fv_find_format(&selected_kernels(), vocabulary->input_map->type), vocabulary->input_map, node}},
            {}};
        at.nodes.push_back({signs, index, node_kind::VOCABULARY, expand_codes_step{vocabulary, node->src[1], signs}});
        at.nodes.push_back({node, index, node_kind::VOCABULARY, std::move(mapping)});
        return;
    }
    GGML_ASSERT(node->op == GGML_OP_MUL_MAT && has_float_rows(node->src[1]));
    ggml_tensor * queries = at.plan.add_tensor(*node, bits);
    queries->src[0]       = vocabulary->output_map;
    at.nodes.push_back({queries, index, node_kind::MATMUL, {}});
    at.nodes.push_back({node, index, node_kind::VOCABULARY, code_logits_step{vocabulary, queries, node}});
}

} // namespace fv
