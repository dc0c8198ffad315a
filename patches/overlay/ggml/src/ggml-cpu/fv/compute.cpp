// Runs a plan's steps on all threads.
#include "compute.h"

#include "ggml-cpu-impl.h"
#include "ggml-usable-cpus.h"
#include "operations/attention.h"
#include "operations/codes.h"
#include "operations/frozen-lookup.h"
#include "operations/heads.h"
#include "operations/indexed-head.h"
#include "operations/matmul.h"
#include "operations/recurrent.h"
#include "planning/coverage.h"
#include "planning/kept-plans.h"

// ggml-fv.h lays these out without seeing the private header.
static_assert(offsetof(ggml_fv_op_params, n_tasks) == offsetof(ggml_custom_op_params, n_tasks));
static_assert(offsetof(ggml_fv_op_params, mark) >= sizeof(ggml_custom_op_params));

// One run of a plan.
struct ggml_fv_plan {
    std::shared_ptr<fv::kept_plan> kept;
    const ggml_cplan *             cplan;
    std::vector<fv::team::counter> counters;
    std::atomic<int>               aborted_after{-1};
};

namespace fv {
namespace {

// Taken as the library loads, before a thread pool binds this thread to one CPU.
const int  USABLE_CPUS  = std::getenv("FV_OVERSUBSCRIBE") ? INT_MAX : ggml_usable_cpus();
const bool COUNTS_TASKS = std::getenv("FV_COUNT_TASKS");

uint8_t * line_aligned(void * memory) {
    return reinterpret_cast<uint8_t *>(GGML_PAD(reinterpret_cast<uintptr_t>(memory), uintptr_t(FV_LINE)));
}

// Calls use(operation) for any step but ggml's.
template <class F> void with_operation(const step & step, scratch & memory, F use) {
    const auto make = [&](const auto & work) {
        using kind = std::decay_t<decltype(work)>;
        if constexpr (!std::is_same_v<kind, ggml_step>) {
            operation<kind> made(work, memory);
            use(made);
        }
    };
    std::visit(make, step.work);
}

// OpenMP may start fewer threads than planned, so memory is always laid out for the planned number.
size_t scratch_bytes(const plan & plan, int n_threads) {
    size_t most = 0;
    for (const step & step : plan.steps) {
        scratch memory = {0, 0, n_threads};
        with_operation(step, memory, [](const auto &) {});
        most = std::max<size_t>(most, memory.next + FV_LINE);
    }
    return most;
}

void run(const step & step, ggml_compute_params & params, int planned_threads, team & threads,
         ggml_fv_forward forward) {
    if (const auto * left = std::get_if<ggml_step>(&step.work)) {
        return forward(&params, left->node);
    }
    scratch memory = {reinterpret_cast<uintptr_t>(params.wdata), params.ith, planned_threads};
    with_operation(step, memory, [&](auto & operation) {
        GGML_ASSERT(memory.next - reinterpret_cast<uintptr_t>(params.wdata) <= params.wsize);
        operation.run(threads, selected_kernels());
        if (COUNTS_TASKS && threads.thread == 0 && !step.is_small) {
            std::fprintf(stderr, "fv tasks: %s %d %d\n", operation.name(), step.n_tokens, threads.last_tasks);
        }
    });
}

} // namespace
} // namespace fv

bool ggml_fv_recall_cplan(const ggml_cgraph * graph, int asked_threads, ggml_cplan * cplan) {
    const auto kept = graph->uid ? fv::plan_of(graph) : nullptr;
    if (!kept || kept->asked_threads != asked_threads) {
        return false;
    }
    cplan->n_threads = kept->cplan.n_threads;
    cplan->work_size = kept->cplan.work_size;
    return true;
}

void ggml_fv_adjust_cplan(const ggml_cgraph * graph, int asked_threads, ggml_cplan * cplan) {
    const auto kept = fv::plan_of(graph);
    if (kept->plan.has_ours) {
        cplan->n_threads = std::min(cplan->n_threads, fv::USABLE_CPUS);
        cplan->work_size = FV_LINE + kept->plan.own_bytes +
                           std::max(cplan->work_size, fv::scratch_bytes(kept->plan, cplan->n_threads));
    }
    kept->asked_threads = asked_threads;
    kept->cplan         = *cplan;
}

ggml_fv_plan * ggml_fv_plan_new(const ggml_cgraph * graph, const ggml_cplan * cplan) {
    auto kept = fv::plan_of(graph);
    // ggml's reference code serves its own nodes only.
    if (!(cplan->use_ref ? kept->plan.needs_ours : kept->plan.has_ours)) {
        return nullptr;
    }
    if (!fv::can_keep_states_in_place(kept->plan)) {
        kept = std::make_shared<fv::kept_plan>();
        fv::make_plan(graph, {false}, kept->plan);
    }
    kept->plan.place_tensors(fv::line_aligned(cplan->work_data));
    return new ggml_fv_plan{kept, cplan, std::vector<fv::team::counter>(fv::team::N_COUNTERS * cplan->n_threads)};
}

void ggml_fv_plan_free(ggml_fv_plan * run) {
    delete run;
}

ggml_status ggml_fv_compute(ggml_fv_plan * run, ggml_compute_params * params, ggml_fv_forward forward) {
    const fv::plan & plan = run->kept->plan;

    fv::team threads(run->counters.data(), params->ith, params->nth, !ggml_is_numa()), one_thread(nullptr, 0, 1);
    ggml_compute_params together = *params;
    together.wdata               = fv::line_aligned(params->wdata) + plan.own_bytes;
    together.wsize -= FV_LINE + plan.own_bytes;

    ggml_compute_params alone = together;
    alone.nth                 = 1;

    const int n_steps = int(plan.steps.size());
    for (int i = 0; i < n_steps; ++i) {
        const fv::step & step = plan.steps[i];
        if (!step.is_small) {
            fv::run(step, together, run->cplan->n_threads, threads, forward);
        } else if (threads.thread == 0) {
            fv::run(step, alone, run->cplan->n_threads, one_thread, forward);
        }
        if (step.is_small && i + 1 < n_steps && plan.steps[i + 1].is_small) {
            continue;
        }
        if (step.next_matmul) {
            fv::operation<fv::matmul_step>::announce(*step.next_matmul, threads);
        }
        if (threads.thread == 0 && run->cplan->abort_callback &&
            run->cplan->abort_callback(run->cplan->abort_callback_data)) {
            run->aborted_after.store(i, std::memory_order_relaxed);
        }
        threads.barrier();
        if (run->aborted_after.load(std::memory_order_relaxed) == i) {
            return GGML_STATUS_ABORTED;
        }
    }
    return GGML_STATUS_SUCCESS;
}
