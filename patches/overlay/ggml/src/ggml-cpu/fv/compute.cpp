// Runs a plan's steps on all threads.
#include "compute.h"

#include "ggml-cpu-impl.h"
#include "ggml-impl.h"
#include "ggml-usable-cpus.h"
#include "op-attention.h"
#include "op-experts.h"
#include "op-index.h"
#include "op-matmul.h"
#include "op-recurrent.h"
#include "op-rope.h"
#include "op-rows.h"
#include "op-vocabulary.h"
#include "plan.h"
#include "weights-blocks.h"
#include "weights-ternary.h"

// ggml_fv_set_op lays these out without seeing the private header.
static_assert(offsetof(ggml_custom_op_params, n_tasks) == sizeof(ggml_custom_op_t));
static_assert(sizeof(ggml_custom_op_params) <= GGML_FV_MARK_SLOT * sizeof(int32_t));
static_assert((GGML_FV_MARK_SLOT + 1) * sizeof(int32_t) + sizeof(ggml_fv_params) <= GGML_MAX_OP_PARAMS);

struct ggml_fv_plan : fv::plan {
    const ggml_cplan *             cplan;
    std::vector<fv::team::counter> counters;
    std::atomic<int>               aborted_after{-1};

    ggml_fv_plan(const ggml_cgraph * graph, const ggml_cplan * cplan)
        : plan(graph), cplan(cplan), counters(fv::team::N_COUNTERS * cplan->n_threads) {}
};

namespace fv {
namespace {

// Taken as the library loads, before a thread pool binds this thread to one CPU.
const int  USABLE_CPUS  = std::getenv("FV_OVERSUBSCRIBE") ? INT_MAX : ggml_usable_cpus();
const bool COUNTS_TASKS = std::getenv("FV_COUNT_TASKS");

template <class F> void with_matmul(const step & step, scratch & memory, F use) {
    const matmul_work work(step);
    if (ternary_weights::reads(work.matrices[0].weights->type)) {
        use(matmul_op<ternary_weights>(work, memory));
    } else {
        use(matmul_op<block_weights>(work, memory));
    }
}

// Calls use(operation, its name).
template <class F> void with_op(const step & step, scratch & memory, F use) {
    switch (step.kind) {
    case step_kind::MATMUL:
    case step_kind::GATED:
    case step_kind::NORM_MATMUL: return with_matmul(step, memory, [&](const auto & op) { use(op, op.name()); });
    case step_kind::EXPERTS: return use(experts_op(step, memory), "experts");
    case step_kind::ATTENTION: return use(attention_op(step, memory), "attention");
    case step_kind::NORM:
    case step_kind::NORM_ADD: return use(norm_op(step), "norm");
    case step_kind::GLU: return use(glu_op{step.node}, "glu");
    case step_kind::HADAMARD: return use(hadamard_op{step.node}, "hadamard");
    case step_kind::ROPE: return use(rope_op{step.node, step.rope_table}, "rope");
    case step_kind::ROPE_STORE: return use(rope_store_op(step.node, memory), "rope");
    case step_kind::CONV: return use(conv_op(step, memory), step.fused[0] ? "conv_in_place" : "conv");
    case step_kind::DELTA_NET: return use(delta_net_op(step, memory), step.fused[0] ? "delta_in_place" : "delta");
    case step_kind::EXPAND_CODES: return use(expand_codes_op(step.node), "codes");
    case step_kind::CODE_LOGITS: return use(logits_op(step.node, memory), "logits");
    case step_kind::INDEXED_HEAD: return use(indexed_head_op(step.node, memory), "index");
    case step_kind::HEAD_ROWS: return use(head_rows_op(step.node, memory), "rows");
    case step_kind::GGML:
    case step_kind::ABSORBED: return;
    }
}

scratch scratch_of(const ggml_compute_params & params) {
    return {reinterpret_cast<uintptr_t>(params.wdata), params.ith, params.nth};
}

void run(const step & step, ggml_compute_params & params, team & threads, ggml_fv_forward forward) {
    if (step.kind == step_kind::GGML) {
        return forward(&params, step.node);
    }
    scratch memory = scratch_of(params);
    with_op(step, memory, [&](const auto & op, const char * name) {
        GGML_ASSERT(memory.next - reinterpret_cast<uintptr_t>(params.wdata) <= params.wsize);
        op.run(threads, selected_kernels());
        if (COUNTS_TASKS && threads.thread == 0 && !step.is_small) {
            const int64_t n_tokens = step.node->ne[step.kind == step_kind::ATTENTION ? 2 : 1];
            std::fprintf(stderr, "fv tasks: %s %d %d\n", name, int(n_tokens), threads.last_tasks);
        }
    });
}

} // namespace
} // namespace fv

void ggml_fv_adjust_cplan(const ggml_cgraph * graph, ggml_cplan * cplan) {
    const fv::plan plan(graph);
    if (!plan.has_ours()) {
        return;
    }
    cplan->n_threads = std::min(cplan->n_threads, fv::USABLE_CPUS);
    for (const fv::step & step : plan.steps) {
        // OpenMP may start fewer threads than planned; no operation needs more memory for fewer.
        fv::scratch memory = {0, 0, cplan->n_threads};
        fv::with_op(step, memory, [](const auto &, const char *) {});
        cplan->work_size = std::max<size_t>(cplan->work_size, memory.next + FV_LINE);
    }
}

ggml_fv_plan * ggml_fv_plan_new(const ggml_cgraph * graph, const ggml_cplan * cplan) {
    auto plan = std::make_unique<ggml_fv_plan>(graph, cplan);
    // ggml's reference code serves its own nodes only.
    const bool is_needed =
        cplan->use_ref ? std::any_of(graph->nodes, graph->nodes + graph->n_nodes, ggml_fv_is_op) : plan->has_ours();
    return is_needed ? plan.release() : nullptr;
}

void ggml_fv_plan_free(ggml_fv_plan * plan) {
    delete plan;
}

ggml_status ggml_fv_compute(ggml_fv_plan * plan, ggml_compute_params * params, ggml_fv_forward forward) {
    fv::team threads(plan->counters.data(), params->ith, params->nth), one_thread(nullptr, 0, 1);

    ggml_compute_params alone = *params;
    alone.nth                 = 1;

    const int n_steps = int(plan->steps.size());
    for (int i = 0; i < n_steps; ++i) {
        const fv::step & step = plan->steps[i];
        if (!step.is_small) {
            fv::run(step, *params, threads, forward);
        } else if (threads.thread == 0) {
            fv::run(step, alone, one_thread, forward);
        }
        if (step.is_small && i + 1 < n_steps && plan->steps[i + 1].is_small) {
            continue;
        }
        if (step.next_matmul >= 0) {
            fv::scratch memory = fv::scratch_of(*params);
            fv::with_matmul(plan->steps[step.next_matmul], memory, [&](const auto & op) { op.announce(threads); });
        }
        if (threads.thread == 0 && plan->cplan->abort_callback &&
            plan->cplan->abort_callback(plan->cplan->abort_callback_data)) {
            plan->aborted_after.store(i, std::memory_order_relaxed);
        }
        threads.barrier();
        if (plan->aborted_after.load(std::memory_order_relaxed) == i) {
            return GGML_STATUS_ABORTED;
        }
    }
    return GGML_STATUS_SUCCESS;
}
