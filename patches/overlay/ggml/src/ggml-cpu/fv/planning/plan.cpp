#include "ggml-fv-index.h"
#include "planner.h"

#include <utility>

namespace fv {
namespace {

// Up to so many values take less time than sharing them out does.
constexpr int64_t MOST_SMALL_VALUES = 8192;

// ggml's code for these has no barrier inside, so one thread can run it alone.
bool can_run_alone(const ggml_tensor * node) {
    switch (node->op) {
    case GGML_OP_ADD:
    case GGML_OP_ADD_ID:
    case GGML_OP_MUL:
    case GGML_OP_DIV:
    case GGML_OP_SCALE:
    case GGML_OP_CLAMP:
    case GGML_OP_UNARY:
    case GGML_OP_NORM:
    case GGML_OP_L2_NORM:
    case GGML_OP_ROPE:
    case GGML_OP_CPY:
    case GGML_OP_CONT:
    case GGML_OP_SUM_ROWS:
    case GGML_OP_ARGSORT:
    case GGML_OP_SOFT_MAX:
    case GGML_OP_GET_ROWS:
    case GGML_OP_SET_ROWS: return true;
    default: return false;
    }
}

bool is_small(const step_work & work, const ggml_tensor * last) {
    const auto * ggml   = std::get_if<ggml_step>(&work);
    const bool   can_be = ggml ? can_run_alone(ggml->node)
                               : std::holds_alternative<norm_step>(work) || std::holds_alternative<glu_step>(work) ||
                                     std::holds_alternative<hadamard_step>(work) ||
                                     std::holds_alternative<expand_codes_step>(work);
    const bool   reads_more = last->op == GGML_OP_SET_ROWS || last->op == GGML_OP_SUM_ROWS;
    return can_be && ggml_nelements(reads_more ? last->src[0] : last) <= MOST_SMALL_VALUES;
}

step make_step(step_work work, const ggml_tensor * last) {
    const bool    small    = is_small(work, last);
    const auto *  heads    = std::get_if<heads_step>(&work);
    const int64_t n_tokens = heads ? heads->chains[0].x->ne[1 + heads->chains[0].has_heads]
                                   : last->ne[last->op == GGML_OP_FLASH_ATTN_EXT ? 2 : 1];
    return {std::move(work), int(n_tokens), small};
}

step_work index_work(const ggml_tensor * node) {
    const ggml_fv_op_params params = ggml_fv_get_params(node);
    const ggml_fv_index &   index  = *params.job->index;

    const index_step step = {node, params.job, fv_find_format(&selected_kernels(), GGML_TYPE_F16),
                             index.residuals ? fv_find_format(&selected_kernels(), FV_SIGNED_BYTES)
                                             : kernels_for(index.head_type, index.width, index.n_vocab)};
    if (params.op == GGML_FV_INDEXED_HEAD) {
        return indexed_head_step{step};
    }
    return index.residuals ? step_work(frozen_rows_step{step}) : head_rows_step{step};
}

// For the kinds that start no pattern of consecutive nodes.
std::optional<step_work> work_alone(ggml_tensor * node, node_kind kind) {
    switch (kind) {
    case node_kind::ATTENTION: return attention_step{node};
    case node_kind::HADAMARD: return hadamard_step{node};
    case node_kind::CONV: return conv_step{node};
    case node_kind::DELTA_NET: return delta_net_step{node};
    case node_kind::INDEX: return index_work(node);
    default: return std::nullopt;
    }
}

// Whether a node is empty or unselected follows the batch, so lifetimes are asked for all alike.
void list_nodes(planner & at) {
    for (int i = 0; i < at.graph->n_nodes; ++i) {
        ggml_tensor * node = at.graph->nodes[i];
        if (ggml_op_is_empty(node->op) ||
            (!at.options.allocator && (ggml_is_empty(node) || !(node->flags & GGML_TENSOR_FLAG_COMPUTE)))) {
            continue;
        }
        const node_kind kind = kind_for(node);
        if (kind == node_kind::GGML && !at.options.allocator) {
            note_left_to_ggml(node);
        }
        at.plan.has_ours |= kind != node_kind::GGML;
        at.plan.needs_ours |= needs_our_kernels(node);
        if (kind == node_kind::VOCABULARY) {
            add_vocabulary_nodes(at, i);
        } else {
            at.nodes.push_back({node, i, kind, work_alone(node, kind)});
        }
    }
}

match longest_match(planner & at, int place) {
    const node & own = at.nodes[place];
    if (own.work) {
        return {*own.work, place + 1};
    }
    std::optional<match> found = match_matmuls(at, place);
    found                      = found ? found : match_heads(at, place);
    found                      = found ? found : match_norm(at, place);
    found                      = found ? found : match_mixing(at, place);
    if (found) {
        return *found;
    }
    return {own.kind == node_kind::GLU ? step_work(glu_step{own.tensor, activation_of(own.tensor)})
                                       : ggml_step{own.tensor},
            place + 1};
}

void link_matmuls(std::vector<step> & steps) {
    const matmul_step * next = nullptr;
    for (auto each = steps.rbegin(); each != steps.rend(); ++each) {
        if (const auto * matmul = std::get_if<matmul_step>(&each->work)) {
            each->next_matmul = std::exchange(next, matmul->experts ? nullptr : matmul);
        }
    }
}

} // namespace

void make_plan(const ggml_cgraph * graph, planning_options options, plan & into) {
    planner at = {graph, options, into};
    list_nodes(at);
    if (!into.has_ours) {
        return;
    }
    fuse_recurrent_layers(at);
    find_own_cells(at);
    for (int place = 0; place < int(at.nodes.size());) {
        if (at.nodes[place].is_absorbed) {
            ++place;
            continue;
        }
        match found = longest_match(at, place);
        into.steps.push_back(make_step(std::move(found.work), at.nodes[found.end - 1].tensor));
        skip_unwanted_tokens(at, place, found.end);
        place = found.end;
    }
    // They need only the graph's inputs, and among the first steps cost no barrier of their own.
    for (const ggml_tensor * table : at.rope_tables) {
        into.steps.insert(into.steps.begin(), make_step(ggml_step{const_cast<ggml_tensor *>(table)}, table));
    }
    link_matmuls(into.steps);
}

int planner::find_before(int place, const ggml_tensor * tensor) const {
    for (int other = place - 1; other >= std::max(place - PATTERN_NODES, 0); --other) {
        if (nodes[other].tensor == tensor) {
            return other;
        }
    }
    return -1;
}

ggml_tensor * plan::add_tensor(const ggml_tensor & original, int64_t length) {
    ggml_tensor & added = tensors.emplace_back(original, own_bytes).first;
    added.type          = GGML_TYPE_F32;
    added.buffer        = nullptr;
    added.view_src      = nullptr;
    added.data          = nullptr;
    added.ne[0]         = length;
    for (int i = 0; i < GGML_MAX_DIMS; ++i) {
        added.nb[i] = i == 0 ? sizeof(float) : added.nb[i - 1] * added.ne[i - 1];
    }
    own_bytes += GGML_PAD(ggml_nbytes(&added), FV_LINE);
    return &added;
}

ggml_tensor * plan::add_constant(const ggml_tensor & shape, std::vector<float> values) {
    auto & [added, kept] = constants.emplace_back(shape, std::move(values));
    added.data           = kept.data();
    return &added;
}

bool plan::has_tensor(const ggml_tensor * tensor) const {
    return std::any_of(tensors.begin(), tensors.end(), [&](const auto & each) { return &each.first == tensor; });
}

void plan::place_tensors(uint8_t * work_buffer) {
    for (auto & [tensor, offset] : tensors) {
        tensor.data = work_buffer + offset;
    }
}

} // namespace fv
