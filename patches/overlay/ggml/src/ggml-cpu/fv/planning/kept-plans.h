// Keeps the plans of graphs that are run again. The scheduler gives each graph that it allocates an id of its own.
#pragma once

#include "ggml-cpu.h"
#include "ggml-impl.h"
#include "plan.h"

#include <algorithm>
#include <memory>

namespace fv {

struct kept_plan {
    uint64_t uid;
    fv::plan plan;

    // What ggml_graph_plan gave when it was last asked, for so many threads.
    int        asked_threads = 0;
    ggml_cplan cplan         = {};
};

// A graph is run by one thread at a time, so each thread keeps its own and needs no lock.
inline std::shared_ptr<kept_plan> plan_of(const ggml_cgraph * graph) {
    constexpr size_t MOST_KEPT = 8;

    thread_local std::vector<std::shared_ptr<kept_plan>> kept; // the last used comes first

    const auto found =
        std::find_if(kept.begin(), kept.end(), [&](const auto & each) { return each->uid == graph->uid; });
    if (found != kept.end()) {
        std::rotate(kept.begin(), found, found + 1);
        return kept.front();
    }
    const auto made = std::make_shared<kept_plan>();
    made->uid       = graph->uid;
    make_plan(graph, {}, made->plan);
    if (graph->uid != 0) {
        kept.resize(std::min(kept.size(), MOST_KEPT - 1));
        kept.insert(kept.begin(), made);
    }
    return made;
}

} // namespace fv
