// The patterns of a recurrent layer. Its graph copies states out of their cache, joins them to the new tokens and
// copies them back, which takes longer than the arithmetic does.
#include "planner.h"

namespace fv {
namespace {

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

// Whether no sequence overwrites the row that another's state starts from.
bool has_separate_rows(const ggml_tensor * gather, const ggml_tensor * store) {
    const ggml_tensor *cache = gather->src[0], *ids = gather->src[1];
    for (int64_t reader = 0; reader < ids->ne[0]; ++reader) {
        const int32_t row = static_cast<const int32_t *>(ids->data)[reader];
        if (row < 0 || row >= cache->ne[1]) {
            return false;
        }
        const char * read = static_cast<const char *>(cache->data) + row * cache->nb[1];
        for (int64_t i = 0; i < store->ne[1] * store->ne[2]; ++i) {
            const int64_t writer = i % store->ne[1], slot = i / store->ne[1];
            const auto    apart =
                static_cast<const char *>(store->data) + writer * store->nb[1] + slot * store->nb[2] - read;
            if (size_t(std::abs(apart)) < store->ne[0] * sizeof(float) && (writer != reader || apart != 0)) {
                return false;
            }
        }
    }
    return true;
}

bool gathers_states(const ggml_tensor * gather, const ggml_tensor * states, const ggml_tensor * store) {
    return gather->op == GGML_OP_GET_ROWS && gather->src[0]->type == GGML_TYPE_F32 && is_given(gather->src[0]) &&
           base_of(gather->src[0]) == base_of(store) && is_given(gather->src[1]) && ggml_is_vector(gather->src[1]) &&
           ggml_is_contiguous(gather->src[1]) && gather->ne[0] == store->ne[0] && gather->ne[1] == store->ne[1] &&
           states->view_offs == 0;
}

// CONCAT(history, tokens), CPY(its last columns), SSM_CONV.
void fuse_convolution(planner & at, int place) {
    const ggml_tensor *conv = at.nodes[place].tensor, *joined = conv->src[0];
    if (joined->op != GGML_OP_CONCAT || ggml_get_op_params_i32(joined, 0) != 0 ||
        joined->src[1]->ne[0] != conv->ne[1]) {
        return;
    }
    const int concat = at.find_before(place, joined);
    // How many histories are stored may follow the batch, so the lifetimes are asked for in any case.
    if (concat >= 0 && at.options.allocator) {
        at.may_fuse({concat, place}, {conv});
        return;
    }
    const auto readers = concat < 0 ? std::nullopt : readers_of(at.graph, at.nodes[concat].index);
    if (!readers || readers->size() != 2 || !stores_history(readers->front(), joined)) {
        return;
    }
    const ggml_tensor * store   = readers->front().node;
    const int           storing = at.find_before(place, store);
    if (storing >= 0 && is_given(store) && at.may_fuse({concat, storing, place}, {conv, store})) {
        at.nodes[place].work         = conv_step{conv, store};
        at.nodes[concat].is_absorbed = at.nodes[storing].is_absorbed = true;
    }
}

// Whether nothing reads the states but through the gathering and the store.
bool are_states_private(const planner & at, int gathering, int place) {
    const size_t output_bytes = ggml_nelements(at.nodes[place].tensor->src[2]) * sizeof(float);
    const auto   can_stay     = [&](const reading & reader) {
        return reader.node == at.nodes[place + 1].tensor ||
               reader.view->view_offs + ggml_nbytes(reader.view) <= output_bytes;
    };
    // The graph also copies the states of sequences that are not in the batch, of which there are mostly none.
    const auto has_work = [](const reading & reader) { return !ggml_is_empty(reader.node); };
    const auto gathered = readers_of(at.graph, at.nodes[gathering].index);
    const auto readers  = readers_of(at.graph, at.nodes[place].index);
    return gathered && std::count_if(gathered->begin(), gathered->end(), has_work) == 1 && readers &&
           std::all_of(readers->begin(), readers->end(), can_stay);
}

// GET_ROWS(cache), GATED_DELTA_NET, CPY(the new states to the cache).
void keep_states_in_place(planner & at, int place) {
    const ggml_tensor *net = at.nodes[place].tensor, *store = at.free_at(place + 1);
    const ggml_tensor *states = net->src[5], *gather = base_of(states);

    const int gathering = at.find_before(place, gather);
    if (gathering >= 0 && store && at.options.allocator) {
        at.may_fuse({gathering, place, place + 1}, {net, store});
        return;
    }
    if (gathering >= 0 && store && stores_states(store, net) && gathers_states(gather, states, store) &&
        are_states_private(at, gathering, place) && at.may_fuse({gathering, place, place + 1}, {net, store})) {
        at.nodes[place].work            = delta_net_step{net, gather, store};
        at.nodes[gathering].is_absorbed = at.nodes[place + 1].is_absorbed = true;
    }
}

} // namespace

void fuse_recurrent_layers(planner & at) {
    for (int place = 0; place < int(at.nodes.size()); ++place) {
        if (at.nodes[place].kind == node_kind::CONV) {
            fuse_convolution(at, place);
        } else if (at.nodes[place].kind == node_kind::DELTA_NET && at.options.keeps_states_in_place) {
            keep_states_in_place(at, place);
        }
    }
}

bool can_keep_states_in_place(const plan & plan) {
    return std::all_of(plan.steps.begin(), plan.steps.end(), [](const step & each) {
        const auto * net = std::get_if<delta_net_step>(&each.work);
        return !net || !net->store || has_separate_rows(net->gather, net->store);
    });
}

} // namespace fv
