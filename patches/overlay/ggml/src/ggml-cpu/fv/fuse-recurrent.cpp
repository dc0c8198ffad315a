// The patterns of a recurrent layer. Its graph copies states out of their cache, joins them to the new tokens and
// copies them back, which takes longer than the arithmetic does.
#include "graph-uses.h"
#include "plan.h"

namespace fv {
namespace {

using step_iterator = std::vector<step>::iterator;

// The step of that node, if it lies a little before `from`; else `from`.
step_iterator find_before(plan & plan, step_iterator from, const ggml_tensor * node) {
    const auto first = from - std::min<ptrdiff_t>(PATTERN_NODES, from - plan.steps.begin());
    return std::find_if(first, from, [&](const step & each) { return each.node == node; });
}

// Whether a node between two steps writes over that tensor. An absorbed node may still be written by another step.
bool is_overwritten(step_iterator after, step_iterator before, const ggml_tensor * tensor, const ggml_tensor * except) {
    return std::any_of(after + 1, before,
                       [&](const step & each) { return each.node != except && overlap(each.node, tensor); });
}

bool is_read(step_iterator after, step_iterator before, const ggml_tensor * tensor) {
    const auto is_it = [&](const ggml_tensor * source) { return source && base_of(source) == base_of(tensor); };
    return std::any_of(after + 1, before, [&](const step & each) {
        return std::any_of(std::begin(each.node->src), std::end(each.node->src), is_it);
    });
}

// Whether it copies the last columns of the joined tensor to rows of their own.
bool stores_history(const reading & reader, const ggml_tensor * joined) {
    const ggml_tensor *store = reader.node, *last = reader.view, *history = joined->src[0];
    return store->op == GGML_OP_CPY && store->src[0] == last && store->type == GGML_TYPE_F32 &&
           ggml_are_same_shape(last, history) && std::equal(last->nb, last->nb + 3, joined->nb) &&
           last->view_offs == joined->src[1]->ne[0] * sizeof(float) && store->nb[0] == sizeof(float) &&
           store->ne[0] == history->ne[0] * history->ne[1] && store->ne[1] == history->ne[2];
}

// Whether it copies the states that follow the outputs to rows of a cache.
bool stores_states(const ggml_tensor * store, const ggml_tensor * delta_net) {
    const ggml_tensor *v = delta_net->src[2], *states = store->src[0];
    const int64_t      n_slots = std::min<int64_t>(v->ne[2], ggml_get_op_params_i32(delta_net, 0));
    return store->op == GGML_OP_CPY && store->type == GGML_TYPE_F32 && store->nb[0] == sizeof(float) &&
           states->view_src == delta_net && ggml_is_contiguous(states) &&
           states->view_offs == ggml_nelements(v) * sizeof(float) && store->ne[0] == v->ne[0] * v->ne[0] * v->ne[1] &&
           store->ne[1] == v->ne[3] && store->ne[2] == n_slots;
}

// The row that each sequence's state starts from. Nothing if one sequence would overwrite another's.
std::optional<std::vector<int64_t>> separate_rows(const ggml_tensor * gather, const ggml_tensor * store) {
    const ggml_tensor *cache = gather->src[0], *ids = gather->src[1];

    std::vector<int64_t> rows(static_cast<const int32_t *>(ids->data),
                              static_cast<const int32_t *>(ids->data) + ids->ne[0]);
    for (int64_t reader = 0; reader < ids->ne[0]; ++reader) {
        if (rows[reader] < 0 || rows[reader] >= cache->ne[1]) {
            return std::nullopt;
        }
        const char * read = static_cast<const char *>(cache->data) + rows[reader] * cache->nb[1];
        for (int64_t i = 0; i < store->ne[1] * store->ne[2]; ++i) {
            const int64_t writer = i % store->ne[1], slot = i / store->ne[1];
            const auto    apart =
                static_cast<const char *>(store->data) + writer * store->nb[1] + slot * store->nb[2] - read;
            if (size_t(std::abs(apart)) < store->ne[0] * sizeof(float) && (writer != reader || apart != 0)) {
                return std::nullopt;
            }
        }
    }
    return rows;
}

bool gathers_states(const ggml_tensor * gather, const ggml_tensor * states, const ggml_tensor * store) {
    return gather->op == GGML_OP_GET_ROWS && gather->src[0]->type == GGML_TYPE_F32 && is_given(gather->src[0]) &&
           base_of(gather->src[0]) == base_of(store) && is_given(gather->src[1]) && ggml_is_vector(gather->src[1]) &&
           ggml_is_contiguous(gather->src[1]) && gather->ne[0] == store->ne[0] && gather->ne[1] == store->ne[1] &&
           states->view_offs == 0;
}

} // namespace

// CONCAT(history, tokens), CPY(its last columns), SSM_CONV.
void fuse_convolutions(plan & plan) {
    for (auto conv = plan.steps.begin(); conv != plan.steps.end(); ++conv) {
        const ggml_tensor * joined = conv->node->src[0];
        if (conv->kind != step_kind::CONV || joined->op != GGML_OP_CONCAT || ggml_get_op_params_i32(joined, 0) != 0 ||
            joined->src[1]->ne[0] != conv->node->ne[1]) {
            continue;
        }
        const auto concat  = find_before(plan, conv, joined);
        const auto readers = concat == conv ? std::nullopt : readers_of(plan.graph, *concat);
        if (!readers || readers->size() != 2 || !stores_history(readers->front(), joined)) {
            continue;
        }
        const ggml_tensor * store   = readers->front().node;
        const auto          storing = find_before(plan, conv, store);
        const auto          is_lost = [&](const ggml_tensor * source) {
            return overlap(source, store) || is_overwritten(concat, conv + 1, source, store);
        };
        if (storing != conv && !is_lost(joined->src[0]) && !is_lost(joined->src[1]) && !is_read(storing, conv, store) &&
            is_given(store)) {
            conv->fused  = {joined, store};
            concat->kind = storing->kind = step_kind::ABSORBED;
        }
    }
}

// GET_ROWS(cache), GATED_DELTA_NET, CPY(the new states to the cache).
void keep_states_in_place(plan & plan) {
    for (auto net = plan.steps.begin(); net != plan.steps.end(); ++net) {
        if (net->kind != step_kind::DELTA_NET || net + 1 == plan.steps.end() ||
            !stores_states(net[1].node, net->node)) {
            continue;
        }
        const ggml_tensor *states = net->node->src[5], *gather = base_of(states), *store = net[1].node;

        const auto gathering = find_before(plan, net, gather);
        if (gathering == net || !gathers_states(gather, states, store) ||
            is_overwritten(gathering, net, gather->src[0], nullptr)) {
            continue;
        }
        const size_t output_bytes = ggml_nelements(net->node->src[2]) * sizeof(float);
        const auto   can_stay     = [&](const reading & reader) {
            return reader.node == store || reader.view->view_offs + ggml_nbytes(reader.view) <= output_bytes;
        };
        const auto old_readers = readers_of(plan.graph, *gathering), new_readers = readers_of(plan.graph, *net);
        if (!old_readers || old_readers->size() != 1 || !new_readers ||
            !std::all_of(new_readers->begin(), new_readers->end(), can_stay)) {
            continue;
        }
        if (const auto rows = separate_rows(gather, store)) {
            net->fused      = {gather, store};
            net->indices    = plan.indices.emplace_back(*rows).data();
            gathering->kind = net[1].kind = step_kind::ABSORBED;
        }
    }
}

} // namespace fv
