// What the patterns work on. A pattern names operations and never a model, and a fused step gives the bits that its
// nodes would give apart.
//
// The allocator reuses one layout for all graphs with as many nodes, so whether a pattern asks for lifetimes must not
// depend on the batch's size.
#pragma once

#include "coverage.h"
#include "plan.h"
#include "uses.h"

namespace fv {

// A node with work to do. Its place is its position among such nodes.
struct node {
    ggml_tensor * tensor;
    int           index; // in the graph; for one that the plan added, that of the node which it serves
    node_kind     kind;

    std::optional<step_work> work; // if that is settled before patterns of consecutive nodes are looked for
    bool                     is_absorbed = false;
};

// Consecutive nodes, up to the place `end`, as one step.
struct match {
    step_work work;
    int       end;
};

using tensor_list = std::vector<const ggml_tensor *>;

struct planner {
    const ggml_cgraph * graph;
    planning_options    options;
    fv::plan &          plan;
    std::vector<node>   nodes = {};

    tensor_list rope_tables = {};

    // Null past the end, and for a node that is spoken for.
    const ggml_tensor * free_at(int place) const {
        return place < int(nodes.size()) && !nodes[place].work && !nodes[place].is_absorbed ? nodes[place].tensor
                                                                                            : nullptr;
    }

    bool is(int place, node_kind kind) const { return free_at(place) && nodes[place].kind == kind; }
    bool is(int place, ggml_op op) const { return free_at(place) && nodes[place].tensor->op == op; }

    // The place of a tensor that lies a little before another, or -1.
    int find_before(int place, const ggml_tensor * tensor) const;

    // Whether nothing but so many nodes read its result, and those directly.
    bool has_uses(int place, int count) const {
        return graph->nodes[nodes[place].index] == nodes[place].tensor &&
               ggml_node_has_n_uses(graph, nodes[place].index, count);
    }

    // The rule about lifetimes, for every fusion. See lifetimes.cpp.
    bool may_fuse(const std::vector<int> & places, const tensor_list & results) const;
    bool may_fuse(int first, int end, const tensor_list & results) const;
    bool may_fuse_row_by_row(int first, int end, const ggml_tensor * result) const;
    bool may_read_later(const ggml_tensor * input, int reader, int later) const;
};

void add_vocabulary_nodes(planner & at, int index);
void fuse_recurrent_layers(planner & at);
void find_own_cells(planner & at);

// The longest norm, with its weight and addition, that starts there. Lifetimes are not yet checked.
std::optional<match> norm_at(const planner & at, int place);

std::optional<match> match_matmuls(const planner & at, int place);
std::optional<match> match_heads(planner & at, int place);
std::optional<match> match_norm(const planner & at, int place);
std::optional<match> match_mixing(const planner & at, int place);

// For the step that ends before that place, and the one before it.
void skip_unwanted_tokens(planner & at, int first, int end);

fv_activation activation_of(const ggml_tensor * glu);

} // namespace fv
