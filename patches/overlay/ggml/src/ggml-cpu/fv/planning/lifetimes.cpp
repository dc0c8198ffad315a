// The allocator knows only nodes: it may give a result the memory of any tensor whose last reader came before it.
// A fused step runs in its last node's place, and reads its sources while it writes its results, in any order. So:
//
// 1. No result may overlap a source, or another result.
// 2. No other node that the fusion passes over may overwrite a source, or touch a result.
//
// Before the graph is allocated, a fusion asks that all those tensors live to its end. Afterwards it checks that they
// do, since a graph may be allocated without asking.
#include "ggml-backend-impl.h"
#include "planner.h"

#include <numeric>

namespace fv {
namespace {

// The plan's own tensors have no memory yet, and share none.
bool overlap(const ggml_tensor * a, const ggml_tensor * b) {
    const auto first = reinterpret_cast<uintptr_t>(a->data), second = reinterpret_cast<uintptr_t>(b->data);
    return first && second && first < second + ggml_nbytes(b) && second < first + ggml_nbytes(a);
}

bool overlaps_any(const ggml_tensor * tensor, const tensor_list & others) {
    return std::any_of(others.begin(), others.end(),
                       [&](auto other) { return other != tensor && overlap(tensor, other); });
}

// What a node reads from outside the fusion. A store names its destination as a source too.
tensor_list sources_of(const planner & at, int place, const std::vector<int> & places) {
    const ggml_tensor * node = at.nodes[place].tensor;

    tensor_list sources;
    for (const ggml_tensor * source : node->src) {
        const auto makes_it = [&](int other) { return at.nodes[other].tensor == base_of(source); };
        const bool stores   = node->op == GGML_OP_CPY || node->op == GGML_OP_SET_ROWS;
        if (source && source != node && !(stores && base_of(source) == base_of(node)) &&
            std::none_of(places.begin(), places.end(), makes_it)) {
            sources.push_back(source);
        }
    }
    return sources;
}

void keep_alive(const planner & at, const tensor_list & tensors, int until) {
    const ggml_backend_graph_optimize_params & allocator = *at.options.allocator;
    for (const ggml_tensor * tensor : tensors) {
        if (!base_of(tensor)->buffer && !at.plan.has_tensor(tensor)) {
            allocator.add_alloc_dep(allocator.user_data, const_cast<ggml_tensor *>(tensor),
                                    at.graph->nodes[at.nodes[until].index]);
        }
    }
}

// Rule 2, for the node at that place.
bool may_wait(const planner & at, int place, const std::vector<int> & places, const tensor_list & sources,
              bool is_result) {
    const ggml_tensor * own = at.nodes[place].tensor;
    for (int other = place + 1; other < places.back(); ++other) {
        if (std::binary_search(places.begin(), places.end(), other)) {
            continue;
        }
        const ggml_tensor * passed = at.nodes[other].tensor;
        if (overlaps_any(passed, sources) ||
            (is_result && (overlap(passed, own) || overlaps_any(own, sources_of(at, other, {}))))) {
            return false;
        }
    }
    return true;
}

std::vector<int> places_between(int first, int end) {
    std::vector<int> places(end - first);
    std::iota(places.begin(), places.end(), first);
    return places;
}

} // namespace

bool planner::may_fuse(const std::vector<int> & places, const tensor_list & results) const {
    if (places.size() == 1) {
        return true;
    }
    for (const int place : places) {
        const ggml_tensor * own     = nodes[place].tensor;
        tensor_list         sources = sources_of(*this, place, places);
        if (options.allocator) {
            keep_alive(*this, sources, places.back());
            continue;
        }
        if (!may_wait(*this, place, places, sources, std::count(results.begin(), results.end(), own))) {
            return false;
        }
        // A cache that is both read and written is shared by design, and the pattern answers for its rows.
        const auto clashes = [&](const ggml_tensor * source) {
            const auto is_its_cache = [&](const ggml_tensor * result) {
                return result->op == GGML_OP_CPY && base_of(result) == base_of(source);
            };
            return overlaps_any(source, results) &&
                   !(own->op == GGML_OP_GET_ROWS && std::any_of(results.begin(), results.end(), is_its_cache));
        };
        if (std::any_of(sources.begin(), sources.end(), clashes)) {
            return false;
        }
    }
    if (options.allocator) {
        keep_alive(*this, results, places.back());
        return true;
    }
    return std::none_of(results.begin(), results.end(), [&](auto result) { return overlaps_any(result, results); });
}

bool planner::may_fuse(int first, int end, const tensor_list & results) const {
    return may_fuse(places_between(first, end), results);
}

// Such a step may also write each row over that row of a source. The allocator does so unasked, and nothing worse.
bool planner::may_fuse_row_by_row(int first, int end, const ggml_tensor * result) const {
    const auto clashes = [&](const ggml_tensor * source) {
        return overlap(source, result) && !(source->data == result->data && ggml_are_same_shape(source, result) &&
                                            ggml_are_same_stride(source, result));
    };
    const std::vector<int> places = places_between(first, end);
    return std::none_of(places.begin(), places.end(), [&](int place) {
        const tensor_list sources = sources_of(*this, place, places);
        return std::any_of(sources.begin(), sources.end(), clashes);
    });
}

// For a step that reads what only an earlier node names.
bool planner::may_read_later(const ggml_tensor * input, int reader, int later) const {
    if (options.allocator) {
        keep_alive(*this, {input}, later);
        return true;
    }
    return std::none_of(nodes.begin() + reader, nodes.begin() + later + 1,
                        [&](const node & each) { return overlap(each.tensor, input); });
}

} // namespace fv
