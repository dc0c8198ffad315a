// Patterns that work row by row: a norm with its weight and a residual, and the weighted sum of experts.
#include "planner.h"

namespace fv {
namespace {

// The other source of an addition or a multiplication that follows a node and is its only reader; else null.
const ggml_tensor * operand_after(const planner & at, int place, ggml_op op) {
    const ggml_tensor *before = at.nodes[place].tensor, *node = at.free_at(place + 1);
    if (!at.is(place + 1, op) || (node->src[0] != before && node->src[1] != before) || !at.has_uses(place, 1)) {
        return nullptr;
    }
    const ggml_tensor * other = node->src[node->src[0] == before];
    return has_float_rows(node) && has_float_rows(other) && ggml_are_same_shape(node, before) &&
                   other->ne[0] == node->ne[0]
               ? other
               : nullptr;
}

// Whether it is the results of every token's expert of that rank.
bool is_rank(const ggml_tensor * view, const ggml_tensor * weighted, int rank) {
    return view->view_src == weighted && view->view_offs == rank * weighted->nb[1] && ggml_is_matrix(view) &&
           has_float_rows(view) && view->ne[0] == weighted->ne[0] && view->ne[1] == weighted->ne[2] &&
           view->nb[1] == weighted->nb[2];
}

} // namespace

std::optional<match> norm_at(const planner & at, int place) {
    if (!at.is(place, node_kind::NORM)) {
        return std::nullopt;
    }
    const ggml_tensor * norm = at.free_at(place);

    norm_step step = {norm->src[0], operand_after(at, place, GGML_OP_MUL), nullptr, nullptr,
                      ggml_get_op_params_f32(norm, 0)};
    place += step.weight != nullptr;
    step.added = operand_after(at, place, GGML_OP_ADD);
    place += step.added != nullptr;
    step.out = at.free_at(place);
    return match{step, place + 1};
}

std::optional<match> match_norm(const planner & at, int place) {
    const std::optional<match> whole = norm_at(at, place);
    if (!whole || at.may_fuse_row_by_row(place, whole->end, at.free_at(whole->end - 1))) {
        return whole;
    }
    const norm_step & step = std::get<norm_step>(whole->work);
    return match{norm_step{step.x, nullptr, nullptr, at.free_at(place), step.eps}, place + 1};
}

// MUL(each expert's result, its weight), and an ADD for each expert after the first.
std::optional<match> match_mixing(const planner & at, int place) {
    if (!at.is(place, GGML_OP_MUL) || !at.is(place + 1, GGML_OP_ADD) || !replaces_ggml()) {
        return std::nullopt;
    }
    const ggml_tensor *weighted = at.free_at(place), *results = weighted->src[0], *weights = weighted->src[1];
    if (!is_rank(at.free_at(place + 1)->src[0], weighted, 0) || !has_float_rows(results) || !has_float_rows(weights) ||
        weights->ne[0] != 1 || weights->ne[1] != results->ne[1] || weights->ne[2] != results->ne[2] ||
        results->ne[3] != 1) {
        return std::nullopt;
    }
    const int  n_used  = int(results->ne[1]);
    const auto readers = readers_of(at.graph, at.nodes[place].index);
    if (!readers || int(readers->size()) != n_used || n_used < 2) {
        return std::nullopt;
    }
    for (int rank = 1; rank < n_used; ++rank) {
        const ggml_tensor * sum = at.free_at(place + rank);
        if (!at.is(place + rank, GGML_OP_ADD) || !has_float_rows(sum) || !is_rank(sum->src[1], weighted, rank) ||
            (rank > 1 && (sum->src[0] != at.free_at(place + rank - 1) || !at.has_uses(place + rank - 1, 1)))) {
            return std::nullopt;
        }
    }
    const ggml_tensor * out = at.free_at(place + n_used - 1);
    return at.may_fuse(place, place + n_used, {out})
               ? std::optional(match{mixing_step{results, weights, out}, place + n_used})
               : std::nullopt;
}

} // namespace fv
