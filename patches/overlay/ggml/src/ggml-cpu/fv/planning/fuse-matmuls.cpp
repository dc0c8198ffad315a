// Matmuls that share an input, with the norms and the addition that make it, and the activation that joins two of them.
#include "planner.h"

namespace fv {
namespace {

struct staging {
    norm_step step;
    int       end;
};

std::optional<staging> addition_at(const planner & at, int place) {
    const ggml_tensor * sum = at.free_at(place);
    if (!at.is(place, GGML_OP_ADD) || !has_float_rows(sum) || !has_float_rows(sum->src[0]) ||
        !has_float_rows(sum->src[1]) || sum->src[1]->ne[0] != sum->ne[0] || !replaces_ggml()) {
        return std::nullopt;
    }
    return staging{{sum->src[0], nullptr, sum->src[1], sum, std::nullopt}, place + 1};
}

// Any addition or norm, and perhaps a norm of its result.
std::vector<staging> stages_at(const planner & at, int place) {
    std::vector<staging> stages;
    if (const auto norm = norm_at(at, place)) {
        stages.push_back({std::get<norm_step>(norm->work), norm->end});
    } else if (const auto sum = addition_at(at, place)) {
        stages.push_back(*sum);
    } else {
        return stages;
    }
    if (const auto norm = norm_at(at, stages[0].end)) {
        const norm_step & second   = std::get<norm_step>(norm->work);
        const auto        is_apart = [&](const ggml_tensor * operand) {
            return !operand || base_of(operand) != base_of(second.x);
        };
        if (second.x == stages[0].step.out && is_apart(second.weight) && is_apart(second.added)) {
            stages.push_back({second, norm->end});
        }
    }
    return stages;
}

// Up to `most` matmuls of one input. Their weights must not be among what the step makes.
matmul_step products_at(const planner & at, int place, int most) {
    const ggml_tensor * first = at.free_at(place);

    matmul_step step = {first->src[1], {}, {}, {}, first->op == GGML_OP_MUL_MAT_ID ? first->src[2] : nullptr};
    for (int i = 0; i < most && at.is(place + i, node_kind::MATMUL); ++i) {
        const ggml_tensor *node = at.free_at(place + i), *weights = node->src[0];
        if (i > 0 && (node->op != first->op || node->src[1] != step.x || node->src[2] != first->src[2] ||
                      !is_given(weights) || weights->ne[2] != first->src[0]->ne[2])) {
            break;
        }
        step.products.push_back({fv_find_format(&selected_kernels(), weights->type), weights, node});
    }
    return step;
}

struct gating {
    const ggml_tensor *gate, *up;
    fv_activation      activation;
    int                end;
};

// GLU, or RELU, SQR and MUL.
std::optional<gating> gating_at(const planner & at, int place) {
    const ggml_tensor *first = at.free_at(place), *square = at.free_at(place + 1), *product = at.free_at(place + 2);
    if (at.is(place, node_kind::GLU)) {
        return gating{first->src[0], first->src[1], activation_of(first), place + 1};
    }
    if (at.is(place, GGML_OP_UNARY) && ggml_get_unary_op(first) == GGML_UNARY_OP_RELU &&
        at.is(place + 1, GGML_OP_SQR) && at.is(place + 2, GGML_OP_MUL) && square->src[0] == first &&
        product->src[0] == square && at.has_uses(place, 1) && at.has_uses(place + 1, 1)) {
        return gating{first->src[0], product->src[1], FV_SQUARED_RELU, place + 3};
    }
    return std::nullopt;
}

// Returns where the step then ends.
int add_gate(const planner & at, int place, matmul_step & step) {
    const int  end   = place + int(step.products.size());
    const auto found = step.products.size() == 2 ? gating_at(at, end) : std::nullopt;
    if (!found || !at.has_uses(place, 1) || !at.has_uses(place + 1, 1)) {
        return end;
    }
    auto &              products   = step.products;
    const ggml_tensor * out        = at.free_at(found->end - 1);
    const bool          is_swapped = products[0].out == found->up;
    if (products[is_swapped].out != found->gate || products[!is_swapped].out != found->up ||
        !ggml_are_same_shape(found->gate, found->up) || !has_float_rows(out) || !ggml_is_contiguous(out)) {
        return end;
    }
    std::swap(products[0], products[is_swapped]);
    products[0].out = products[1].out = out;
    step.gate                         = found->activation;
    return found->end;
}

// A caller that stops the graph at a matmul may read its input, as llama-imatrix does.
void add_stages(const planner & at, const std::vector<staging> & stages, int end, matmul_step & step) {
    const bool is_watched = at.nodes[end - 1].index == at.graph->n_nodes - 1;
    for (const staging & each : stages) {
        const bool is_input = each.step.out == step.x;
        step.stages.push_back({each.step, (is_input && is_watched) ||
                                              !at.has_uses(each.end - 1, is_input ? int(step.products.size()) : 1)});
    }
}

tensor_list results_of(const matmul_step & step) {
    tensor_list results;
    for (const matmul_step::stage & stage : step.stages) {
        if (stage.is_kept) {
            results.push_back(stage.out);
        }
    }
    for (const matmul_step::product & product : step.products) {
        results.push_back(product.out);
    }
    return results;
}

} // namespace

fv_activation activation_of(const ggml_tensor * glu) {
    return ggml_get_glu_op(glu) == GGML_GLU_OP_GEGLU ? FV_GELU : FV_SILU;
}

std::optional<match> match_matmuls(const planner & at, int place) {
    const std::vector<staging> stages = stages_at(at, place);

    const int first = stages.empty() ? place : stages.back().end;
    if (!at.is(first, node_kind::MATMUL) || (!stages.empty() && (at.free_at(first)->src[1] != stages.back().step.out ||
                                                                 !is_given(at.free_at(first)->src[0])))) {
        return std::nullopt;
    }
    matmul_step step = products_at(at, first, MOST_MATRICES);
    const int   end  = add_gate(at, first, step);
    add_stages(at, stages, end, step);
    if (at.may_fuse(place, end, results_of(step))) {
        return match{std::move(step), end};
    }
    return stages.empty() ? std::optional(match{products_at(at, first, 1), first + 1}) : std::nullopt;
}

} // namespace fv
