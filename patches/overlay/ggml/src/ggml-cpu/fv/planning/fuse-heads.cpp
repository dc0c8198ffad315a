// What happens to queries, keys and values between their matmuls and attention: RMS_NORM and its MUL, ROPE, SCALE and
// SET_ROWS into the cache. A chain has RoPE or the store, and any of the others.
#include "planner.h"

#include <cstring>

namespace fv {
namespace {

constexpr size_t MOST_CHAINS = 4;
constexpr size_t MOST_TABLES = 8; // a graph with more shares too few

bool serves(const ggml_tensor * table, const ggml_tensor * rope) {
    return table->src[1] == rope->src[1] && table->src[2] == rope->src[2] && table->ne[0] == rope->ne[0] &&
           table->ne[2] == rope->ne[2] && std::memcmp(table->op_params, rope->op_params, sizeof rope->op_params) == 0;
}

// A node that has ggml rotate (1, 0) in every pair, which gives each token's cosines and sines under any RoPE options.
// It is as wide as a head, since ggml holds a model's sections against that width.
const ggml_tensor * new_table(plan & plan, const ggml_tensor * rope) {
    const int  n_dims   = ggml_get_op_params_i32(rope, 1);
    const bool is_pairs = ggml_get_op_params_i32(rope, 2) == GGML_ROPE_TYPE_NORMAL;

    std::vector<float> units(rope->ne[0]);
    for (int i = 0; i < n_dims; ++i) {
        units[i] = is_pairs ? i % 2 == 0 : i < n_dims / 2;
    }
    ggml_tensor shape = *rope;
    shape.ne[1] = shape.ne[3] = 1;

    ggml_tensor * table  = plan.add_tensor(shape, rope->ne[0]);
    table->src[0]        = plan.add_constant(*table, std::move(units));
    table->src[0]->nb[2] = table->src[0]->nb[3] = 0;
    return table;
}

// ggml works out every sine and cosine again for each layer's queries and keys.
const ggml_tensor * table_for(planner & at, const ggml_tensor * rope) {
    tensor_list & tables = at.rope_tables;

    const auto found = std::find_if(tables.begin(), tables.end(), [&](auto each) { return serves(each, rope); });
    return found != tables.end()         ? *found
           : tables.size() < MOST_TABLES ? tables.emplace_back(new_table(at.plan, rope))
                                         : nullptr;
}

bool follows(const planner & at, int place, const ggml_tensor * before) {
    return at.free_at(place)->src[0] == before && has_float_rows(at.free_at(place)) && at.has_uses(place - 1, 1);
}

// Whether it stores each token's heads as one row, and nothing else reads them.
bool stores_heads(const planner & at, int place, const ggml_tensor * heads) {
    if (!at.is(place, node_kind::STORE)) {
        return false;
    }
    const ggml_tensor * rows   = at.free_at(place)->src[0];
    const auto          reader = only_reader(at.graph, at.nodes[place - 1].index);
    return reader && reader->node == at.free_at(place) && reader->view == rows && rows->view_offs == 0 &&
           heads->ne[0] % FV_HALF_MULTIPLE == 0 && ggml_is_contiguous(heads) && heads->ne[3] == 1 &&
           rows->ne[0] == heads->ne[0] * heads->ne[1] && rows->ne[1] == heads->ne[2] && rows->nb[1] == heads->nb[2];
}

// Returns where the chain ends, which is `place` if there is none.
int chain_at(planner & at, int place, heads_step::chain & chain) {
    const ggml_tensor * first = at.free_at(place);
    if (at.is(place, node_kind::STORE)) {
        chain = {first->src[0], first, {}, nullptr, nullptr, {}, first->src[1], false};
        return place + 1;
    }
    int end = place;
    chain   = {first ? first->src[0] : nullptr, nullptr, {}, nullptr, nullptr, {}};
    if (const auto norm = norm_at(at, place)) {
        const norm_step & step = std::get<norm_step>(norm->work);
        if (step.added || (step.weight && (!is_given(step.weight) || ggml_nrows(step.weight) > 1))) {
            return place;
        }
        chain.eps         = step.eps;
        chain.norm_weight = step.weight;
        chain.out         = step.out;
        end               = norm->end;
    }
    if (at.is(end, node_kind::ROPE) && (end == place || follows(at, end, chain.out)) &&
        (chain.rope = table_for(at, at.free_at(end)))) {
        chain.out = at.free_at(end++);
    }
    if (chain.rope && at.is(end, GGML_OP_SCALE) && follows(at, end, chain.out) &&
        ggml_get_op_params_f32(at.free_at(end), 1) == 0) {
        chain.scale = ggml_get_op_params_f32(at.free_at(end), 0);
        chain.out   = at.free_at(end++);
    } else if (chain.out && stores_heads(at, end, chain.out)) {
        chain.out   = at.free_at(end++);
        chain.cells = chain.out->src[1];
    }
    return chain.rope || chain.cells ? end : place;
}

int64_t tokens_of(const heads_step::chain & chain) {
    return chain.has_heads ? chain.x->ne[2] * chain.x->ne[3] : chain.x->ne[1];
}

bool can_join(const heads_step & step, const heads_step::chain & chain) {
    return std::all_of(step.chains.begin(), step.chains.end(), [&](const heads_step::chain & other) {
        return tokens_of(other) == tokens_of(chain) && base_of(other.out) != base_of(chain.x) &&
               base_of(other.out) != base_of(chain.out);
    });
}

} // namespace

std::optional<match> match_heads(planner & at, int place) {
    heads_step  step;
    tensor_list results;

    int end = place;
    for (heads_step::chain chain; step.chains.size() < MOST_CHAINS;) {
        const int next = chain_at(at, end, chain);
        if (next == end || !can_join(step, chain)) {
            break;
        }
        step.chains.push_back(chain);
        results.push_back(chain.out);
        end = next;
    }
    if (end > place && at.may_fuse(place, end, results)) {
        return match{std::move(step), end};
    }
    // RoPE alone still saves the sines.
    if (end > place && at.is(place, node_kind::ROPE)) {
        const heads_step::chain & first = step.chains[0];
        return match{heads_step{{{first.x, at.free_at(place), {}, nullptr, first.rope, {}}}}, place + 1};
    }
    return std::nullopt;
}

} // namespace fv
