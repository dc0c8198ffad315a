// What attention needs from the rest of the graph: where each token's own cell is, and which tokens are wanted.
#include "planner.h"

namespace fv {
namespace {

// The tokens that a result's only reader picks from it, if those are fewer than all; else null.
const ggml_tensor * picked_rows(const std::optional<reading> & reader, const ggml_tensor * rows) {
    if (!reader || reader->node->op != GGML_OP_GET_ROWS || reader->node->src[0] != rows || !ggml_is_matrix(rows)) {
        return nullptr;
    }
    const ggml_tensor * ids = reader->node->src[1];
    return is_given(ids) && ggml_is_vector(ids) && ggml_is_contiguous(ids) && ids->ne[0] < rows->ne[1] ? ids : nullptr;
}

bool has_row_for_each_token(const ggml_tensor * rows, const ggml_tensor * attention) {
    return rows->view_offs == 0 && ggml_is_matrix(rows) && rows->nb[1] == attention->nb[2] &&
           rows->ne[0] == attention->ne[0] * attention->ne[1];
}

} // namespace

// A layer that shares another's cache has its cells from that one's store.
void find_own_cells(planner & at) {
    for (int place = 0; place < int(at.nodes.size()); ++place) {
        if (at.nodes[place].kind != node_kind::ATTENTION) {
            continue;
        }
        const ggml_tensor *q = at.nodes[place].tensor->src[0], *cache = base_of(at.nodes[place].tensor->src[1]);

        int store = is_given(cache) ? place - 1 : -1;
        while (store >= 0 &&
               (at.nodes[store].tensor->op != GGML_OP_SET_ROWS || at.nodes[store].tensor->view_src != cache)) {
            --store;
        }
        const ggml_tensor * cells = store >= 0 ? at.nodes[store].tensor->src[1] : nullptr;
        if (cells && is_given(cells) && cells->type == GGML_TYPE_I64 && ggml_is_contiguous(cells) &&
            ggml_nelements(cells) == q->ne[1] * q->ne[3] && at.may_read_later(cells, store, place)) {
            std::get<attention_step>(*at.nodes[place].work).own_cells = cells;
        }
    }
}

// In a last layer, GET_ROWS keeps some tokens of attention's result, or of its product with the output matrix.
void skip_unwanted_tokens(planner & at, int first, int end) {
    std::vector<step> & steps = at.plan.steps;

    auto * attention = std::get_if<attention_step>(&steps.back().work);
    auto * matmul    = std::get_if<matmul_step>(&steps.back().work);
    if (attention) {
        const auto reader = only_reader(at.graph, at.nodes[first].index);
        attention->wanted = reader && has_row_for_each_token(reader->view, attention->node)
                                ? picked_rows(reader, reader->view)
                                : nullptr;
    }
    attention = steps.size() > 1 ? std::get_if<attention_step>(&steps.end()[-2].work) : nullptr;
    if (!attention || !matmul || matmul->products.size() > 1 || matmul->experts ||
        at.nodes[first - 1].tensor != attention->node ||
        std::any_of(matmul->stages.begin(), matmul->stages.end(), [](const auto & stage) { return stage.is_kept; })) {
        return;
    }
    const ggml_tensor * input  = matmul->stages.empty() ? matmul->x : matmul->stages[0].x;
    const auto          reader = only_reader(at.graph, at.nodes[first - 1].index);
    if (reader && reader->node == at.nodes[first].tensor && reader->view == input &&
        has_row_for_each_token(input, attention->node)) {
        attention->wanted = matmul->wanted =
            picked_rows(only_reader(at.graph, at.nodes[end - 1].index), matmul->products[0].out);
    }
}

} // namespace fv
