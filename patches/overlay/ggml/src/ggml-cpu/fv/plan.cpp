#include "plan.h"

#include "coverage.h"
#include "graph-uses.h"

namespace fv {
namespace {

// Up to so many values take less time than sharing them out does.
constexpr int64_t MOST_SMALL_VALUES = 8192;

// ggml's code for these has no barrier inside, so one thread can run it alone.
bool can_run_alone(const step & step) {
    if (step.kind != step_kind::GGML) {
        return step.kind == step_kind::NORM || step.kind == step_kind::GLU || step.kind == step_kind::ROPE ||
               step.kind == step_kind::HADAMARD;
    }
    switch (step.node->op) {
    case GGML_OP_ADD:
    case GGML_OP_MUL:
    case GGML_OP_DIV:
    case GGML_OP_SCALE:
    case GGML_OP_UNARY:
    case GGML_OP_NORM:
    case GGML_OP_ROPE:
    case GGML_OP_CPY:
    case GGML_OP_CONT:
    case GGML_OP_GET_ROWS:
    case GGML_OP_SET_ROWS: return true;
    default: return false;
    }
}

void mark_small_steps(std::vector<step> & steps) {
    for (step & each : steps) {
        const ggml_tensor * written = each.node->op == GGML_OP_SET_ROWS ? each.node->src[0] : each.node;
        each.is_small               = can_run_alone(each) && ggml_nelements(written) <= MOST_SMALL_VALUES;
    }
}

void link_matmuls(std::vector<step> & steps) {
    for (int i = int(steps.size()) - 1, next = -1; i >= 0; --i) {
        const step_kind kind = steps[i].kind;
        if (kind == step_kind::MATMUL || kind == step_kind::GATED || kind == step_kind::NORM_MATMUL) {
            steps[i].next_matmul = next;
            next                 = i;
        }
    }
}

} // namespace

plan::plan(const ggml_cgraph * graph) : graph(graph) {
    steps.reserve(graph->n_nodes);
    for (int i = 0; i < graph->n_nodes; ++i) {
        if (has_work(graph->nodes[i])) {
            steps.push_back({kind_for(graph->nodes[i]), i, graph->nodes[i]});
        }
    }
    if (!has_ours()) {
        return;
    }
    for (const auto pass : {fuse_matmuls, fuse_norms, fuse_convolutions, keep_states_in_place, find_own_cells,
                            skip_unwanted_tokens, share_rope_tables}) {
        pass(*this);
    }
    const auto is_absorbed = [](const step & each) { return each.kind == step_kind::ABSORBED; };
    steps.erase(std::remove_if(steps.begin(), steps.end(), is_absorbed), steps.end());
    mark_small_steps(steps);
    link_matmuls(steps);
}

bool plan::has_ours() const {
    return std::any_of(steps.begin(), steps.end(), [](const step & each) { return each.kind != step_kind::GGML; });
}

} // namespace fv
