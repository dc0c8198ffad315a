// Fetches the small things that coming nodes read: their descriptions and their gains. A token's weights push those out
// of every cache, and each would otherwise stall all the threads at once.
#pragma once

#include "ggml-fv.h"
#include "ggml-impl.h"
#include "idler.h"

namespace fv {

// Each stage reads what the one before it fetched, some nodes earlier.
inline void look_ahead(const ggml_cgraph * graph, int from, int to) {
    constexpr int    STAGE        = 5; // nodes, views included
    constexpr size_t DESCRIPTION  = offsetof(ggml_tensor, name);
    constexpr int    LONGEST_GAIN = 4096;

    const auto each_source = [&](int node, auto use) {
        for (int s = 0; node < graph->n_nodes && s < GGML_MAX_SRC; ++s) {
            if (const ggml_tensor * source = graph->nodes[node]->src[s]) {
                use(source);
            }
        }
    };
    for (int node = from; node < to; ++node) {
        if (node + 3 * STAGE < graph->n_nodes) {
            fetch(graph->nodes[node + 3 * STAGE], DESCRIPTION);
        }
        each_source(node + 2 * STAGE, [](const ggml_tensor * source) { fetch(source, DESCRIPTION); });
        each_source(node + STAGE, [](const ggml_tensor * source) {
            if (source->op == GGML_OP_NONE && source->type == GGML_TYPE_F32 && source->ne[1] == 1 &&
                source->ne[0] <= LONGEST_GAIN) {
                fetch(source->data, source->nb[1]);
            }
        });
    }
}

} // namespace fv
