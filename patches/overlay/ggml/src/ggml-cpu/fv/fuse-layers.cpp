// The patterns of a transformer layer: matmuls that share an input, gated pairs of them, and norms.
#include "ggml-fv.h"
#include "graph-uses.h"
#include "plan.h"

namespace fv {
namespace {

void absorb(step & into, int place, step & other) {
    into.fused[place] = other.node;
    other.kind        = step_kind::ABSORBED;
}

bool is_gated_pair(const ggml_cgraph * graph, const step & first, const step & second, const step & glu) {
    const ggml_tensor *gate = glu.node->src[0], *up = glu.node->src[1];
    return glu.kind == step_kind::GLU && ggml_is_contiguous(glu.node) && !glu.node->view_src &&
           ((gate == first.node && up == second.node) || (gate == second.node && up == first.node)) &&
           has_one_use(graph, first) && has_one_use(graph, second);
}

// The other source of an addition or multiplication that is the only reader of `before`; else null.
const ggml_tensor * other_operand(const ggml_cgraph * graph, const step & before, const step & next, ggml_op op) {
    const ggml_tensor * node = next.node;
    if (node->op != op || (node->src[0] != before.node && node->src[1] != before.node) || !has_one_use(graph, before)) {
        return nullptr;
    }
    const ggml_tensor * other          = node->src[node->src[0] == before.node];
    const bool          has_float_rows = other->type == GGML_TYPE_F32 && other->nb[0] == sizeof(float) &&
                                         node->type == GGML_TYPE_F32 && node->nb[0] == sizeof(float);
    return has_float_rows && ggml_are_same_shape(node, before.node) ? other : nullptr;
}

// Row by row, a result may overwrite its source only if each row takes its own place.
bool can_write(const ggml_tensor * result, const ggml_tensor * source) {
    return !overlap(result, source) || (result->data == source->data && ggml_are_same_stride(result, source));
}

} // namespace

void fuse_matmuls(plan & plan) {
    std::vector<step> & steps = plan.steps;
    for (size_t i = 0; i + 1 < steps.size(); ++i) {
        step & first = steps[i];
        if (first.kind == step_kind::NORM_ADD && steps[i + 1].kind == step_kind::NORM_MATMUL &&
            steps[i + 1].node->src[0] == first.node && steps[i + 1].node->src[GGML_FV_NORM_SOURCES]) {
            absorb(steps[i + 1], 0, first);
        }
        if (first.kind != step_kind::MATMUL) {
            continue;
        }
        size_t count = 1;
        while (count < MOST_MATRICES && i + count < steps.size() && steps[i + count].kind == step_kind::MATMUL &&
               steps[i + count].node->src[1] == first.node->src[1] &&
               base_of(steps[i + count].node->src[0])->op == GGML_OP_NONE) {
            absorb(first, count - 1, steps[i + count]);
            ++count;
        }
        if (count == 2 && i + 2 < steps.size() && is_gated_pair(plan.graph, first, steps[i + 1], steps[i + 2])) {
            first.kind = step_kind::GATED;
            absorb(first, 1, steps[i + 2]);
        }
    }
}

void fuse_norms(plan & plan) {
    std::vector<step> & steps = plan.steps;
    for (size_t i = 0; i + 1 < steps.size(); ++i) {
        if (steps[i].kind != step_kind::NORM) {
            continue;
        }
        const ggml_tensor * x      = steps[i].node->src[0];
        const ggml_tensor * weight = other_operand(plan.graph, steps[i], steps[i + 1], GGML_OP_MUL);
        if (!weight || weight->ne[0] != x->ne[0] || ggml_nrows(weight) != 1 || !can_write(steps[i + 1].node, x)) {
            continue;
        }
        absorb(steps[i], 0, steps[i + 1]);
        if (i + 2 == steps.size()) {
            break;
        }
        const ggml_tensor * residual = other_operand(plan.graph, steps[i + 1], steps[i + 2], GGML_OP_ADD);
        const ggml_tensor * sum      = steps[i + 2].node;
        if (residual && ggml_are_same_shape(residual, x) && can_write(sum, x) && !overlap(sum, weight)) {
            absorb(steps[i], 1, steps[i + 2]);
        }
    }
}

} // namespace fv
