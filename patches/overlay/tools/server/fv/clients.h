// How `fv serve` shares memory among its clients. A lone one has the model's whole context, and none loses its answer
// to another.
#pragma once

#include "../server-task.h"
#include "common.h"
#include "fv/draft-head.h"
#include "speculative.h"

#include <algorithm>

constexpr int FV_CLIENTS = 8;

// How many whole contexts to make room for, or 0 if not even one fits. Past the first, they take at most half of the
// memory that is left, since the machine has other work.
inline int fv_contexts_that_fit(const common_params & params, uint32_t & n_ctx_train) {
    fv_memory_needs needs;
    try {
        needs.add(params);
        n_ctx_train = needs.n_ctx_train;
        if (params.fv_takes_head) {
            needs.add_head(params);
        } else if (params.speculative.has_dft()) {
            common_params draft = common_base_params_to_speculative(params);
            draft.n_ctx         = int32_t(n_ctx_train);
            needs.add(draft);
        }
    } catch (const std::exception &) {
        return 0; // loading will say why
    }
    const int64_t spare = needs.spare(params);
    if (spare < 0 || needs.uses_device) {
        return 0;
    }
    return int(std::min<int64_t>(FV_CLIENTS, 1 + spare / 2 / std::max<int64_t>(needs.context, 1)));
}

// Call this before llama-server takes its own default for the slots, which is four in one cache that --fit shrinks.
inline void fv_choose_slots(common_params & params) {
    if (!params.fv_defaults || params.n_parallel >= 0 || params.kv_unified_per_slot > 0) {
        return;
    }
    common_params shared = params;
    shared.n_parallel    = FV_CLIENTS;
    shared.kv_unified    = true;

    const bool has_size = params.n_ctx != 0 || uint32_t(params.fit_params_min_ctx) == UINT32_MAX;
    if (!has_size && params.fit_params && !params.embedding) {
        uint32_t  n_ctx_train = 0;
        const int n_contexts  = fv_contexts_that_fit(shared, n_ctx_train);
        if (n_contexts == 0) {
            return;
        }
        shared.n_ctx      = int32_t(n_contexts * GGML_PAD(n_ctx_train, 256));
        shared.kv_unified = params.kv_unified || n_contexts < FV_CLIENTS;
    }
    params.n_parallel = shared.n_parallel;
    params.kv_unified = shared.kv_unified;
    params.n_ctx      = shared.n_ctx;
}

// The most cells of the cache that one sequence of a task can come to hold.
inline int64_t fv_most_cells(const server_task & task, const common_params & params, int n_ctx_slot) {
    const int n_predict = !task.need_sampling()         ? 0
                          : task.params.n_predict != -1 ? task.params.n_predict
                                                        : params.n_predict;
    const int n_drafted = task.need_sampling() ? common_speculative_n_max(&params.speculative) : 0;
    return n_predict < 0 ? n_ctx_slot : std::min<int64_t>(n_ctx_slot, int64_t(task.n_tokens()) + n_predict + n_drafted);
}

// A shared cache that fills up ends every answer in it, so a task waits until there is room for all that it may write.
template <class Slots>
bool fv_must_wait_for_room(const server_task & task, const Slots & slots, const common_params & params,
                           const llama_context * ctx) {
    if (!params.fv_defaults || !params.kv_unified) {
        return false;
    }
    int64_t promised = 0;
    for (const auto & slot : slots) {
        promised += slot.is_processing() ? fv_most_cells(*slot.task, params, slot.n_ctx) : 0;
    }
    const int64_t wanted = int64_t(1 + task.child_tasks.size()) * fv_most_cells(task, params, slots.front().n_ctx);
    return promised > 0 && promised + wanted > llama_n_ctx(ctx);
}
