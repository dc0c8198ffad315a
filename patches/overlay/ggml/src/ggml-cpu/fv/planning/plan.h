// A graph as steps. A graph that llama.cpp reuses keeps its plan, so a plan holds nothing that a graph's inputs decide.
#pragma once

#include "../operations/steps.h"

#include <deque>

struct ggml_backend_graph_optimize_params;
struct ggml_cgraph;

namespace fv {

struct step {
    step_work work;
    int       n_tokens;

    bool                is_small    = false;   // so one thread runs it, and needs no barrier before another small one
    const matmul_step * next_matmul = nullptr; // whose weights are fetched while threads wait
};

class plan {
  public:
    std::vector<step> steps;

    bool has_ours   = false;
    bool needs_ours = false; // ggml alone could not run the graph

    // Tensors that steps pass on and the graph lacks. They lie at the start of the work buffer.
    size_t own_bytes = 0;

    plan()                         = default;
    plan(const plan &)             = delete;
    plan & operator=(const plan &) = delete;

    // With `original`'s operation and sources, and rows of another length.
    ggml_tensor * add_tensor(const ggml_tensor & original, int64_t length);

    // A tensor whose data the plan keeps.
    ggml_tensor * add_constant(const ggml_tensor & shape, std::vector<float> values);

    bool has_tensor(const ggml_tensor * tensor) const;
    void place_tensors(uint8_t * work_buffer);

  private:
    std::deque<std::pair<ggml_tensor, size_t>>             tensors; // and their offsets
    std::deque<std::pair<ggml_tensor, std::vector<float>>> constants;
};

struct planning_options {
    bool keeps_states_in_place = true;

    // Given before the graph's memory is allocated. The plan is then made only to ask for lifetimes, and cannot run.
    const ggml_backend_graph_optimize_params * allocator = nullptr;
};

void make_plan(const ggml_cgraph * graph, planning_options options, plan & into);

// False if, with the graph's present inputs, one sequence would overwrite the state that another starts from.
bool can_keep_states_in_place(const plan & plan);

} // namespace fv
