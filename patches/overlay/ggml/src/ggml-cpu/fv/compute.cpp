// Runs consecutive fused nodes without going back to ggml's graph loop in between.
#include "compute.h"

#include "format-blocks.h"
#include "format-ternary.h"
#include "ggml-cpu-impl.h"
#include "ggml-impl.h"
#include "ggml-usable-cpus.h"
#include "op-attention.h"
#include "op-index.h"
#include "op-linear.h"
#include "op-norm.h"
#include "op-product.h"
#include "op-rotate.h"
#include "op-vocabulary.h"

// ggml_fv_set_op lays these out without seeing the private header.
static_assert(offsetof(ggml_custom_op_params, n_tasks) == sizeof(ggml_custom_op_t));
static_assert(sizeof(ggml_custom_op_params) <= GGML_FV_MARK_SLOT * sizeof(int32_t));
static_assert((GGML_FV_MARK_SLOT + 1) * sizeof(int32_t) + sizeof(ggml_fv_params) <= GGML_MAX_OP_PARAMS);

namespace fv {
namespace {

template <class... Formats> struct format_list {
    template <class F> static void with_linear(const ggml_tensor * node, scratch & memory, bool makes_input, F use) {
        const ggml_type type = node->src[2]->type;
        GGML_ASSERT((Formats::reads(type) || ...));
        ((Formats::reads(type) ? use(linear_op<Formats>(node, memory, makes_input)) : void()), ...);
    }
};

using formats = format_list<ternary_format, block_format>;

template <class F> void with_op(const ggml_tensor * node, scratch & memory, bool makes_input, F use) {
    switch (ggml_fv_op(ggml_fv_get_params(node).op)) {
    case GGML_FV_EXPAND_CODES: return use(expand_codes_op(node, memory));
    case GGML_FV_MAP: return use(map_op(node, memory));
    case GGML_FV_LINEAR:
    case GGML_FV_GATED: return formats::with_linear(node, memory, makes_input, use);
    case GGML_FV_NORM: return use(norm_op(node, memory));
    case GGML_FV_ROTATE_STORE: return use(rotate_store_op(node, memory));
    case GGML_FV_ATTEND: return use(attend_op(node, memory));
    case GGML_FV_LOGITS: return use(logits_op(node, memory));
    case GGML_FV_INDEXED_HEAD: return use(indexed_head_op(node, memory));
    case GGML_FV_HEAD_ROWS: return use(head_rows_op(node, memory));
    case GGML_FV_PRODUCT: return use(product_op(node, memory));
    }
}

bool has_work(const ggml_tensor * node) {
    return !ggml_op_is_empty(node->op) && (node->flags & GGML_TENSOR_FLAG_COMPUTE) && !ggml_is_empty(node);
}

// The next node with work to do, if it is one of ours; else -1.
int next_in_run(const ggml_cgraph * graph, int after) {
    for (int i = after + 1; i < graph->n_nodes; ++i) {
        if (has_work(graph->nodes[i])) {
            return ggml_fv_is_op(graph->nodes[i]) ? i : -1;
        }
    }
    return -1;
}

bool is_linear(const ggml_tensor * node) {
    const int kind = ggml_fv_get_params(node).op;
    return kind == GGML_FV_LINEAR || kind == GGML_FV_GATED;
}

bool can_make_input(const ggml_tensor * node, const ggml_tensor * previous) {
    return node->src[0] == previous && is_linear(node) && node->src[GGML_FV_NORM_SOURCES];
}

void announce_next_weights(const ggml_cgraph * graph, int after, scratch memory, team & threads) {
    for (int i = next_in_run(graph, after); i >= 0; i = next_in_run(graph, i)) {
        if (is_linear(graph->nodes[i])) {
            return formats::with_linear(graph->nodes[i], memory, false, [&](const auto & op) { op.announce(threads); });
        }
    }
}

constexpr size_t MOST_FETCHED_FOR_A_PRODUCT = 1 << 20;

// Taken as the library loads, before a thread pool binds this thread to one CPU.
const int  USABLE_CPUS  = std::getenv("FV_OVERSUBSCRIBE") ? INT_MAX : ggml_usable_cpus();
const bool COUNTS_TASKS = std::getenv("FV_COUNT_TASKS");

void report_tasks(const ggml_tensor * node, const team & threads) {
    static const char * const names[] = {"codes",  "map",    "linear", "gated", "norm",   "rotate",
                                         "attend", "logits", "index",  "rows",  "product"};
    static_assert(std::size(names) == GGML_FV_PRODUCT + 1);
    std::fprintf(stderr, "fv tasks: %s %d %d\n", names[ggml_fv_get_params(node).op], int(node->ne[1]),
                 threads.last_tasks);
}

} // namespace
} // namespace fv

int ggml_fv_threads(const ggml_cgraph * graph, int wanted) {
    const bool too_many =
        wanted > fv::USABLE_CPUS && std::any_of(graph->nodes, graph->nodes + graph->n_nodes, ggml_fv_is_op);
    return too_many ? fv::USABLE_CPUS : wanted;
}

size_t ggml_fv_work_size(const ggml_tensor * node, int n_threads) {
    if (!ggml_fv_is_op(node)) {
        return 0;
    }
    // OpenMP may start fewer threads than planned; no operation needs more memory for fewer.
    fv::scratch    memory = {0, 0, n_threads};
    const fv::team threads(memory);
    fv::with_op(node, memory, false, [](const auto &) {});
    return memory.next + FV_LINE;
}

void ggml_fv_wait(const ggml_compute_params * params, const ggml_cgraph * graph, int node, ggml_fv_waiter * waiter) {
    if (waiter->next_product <= std::max(node, 0)) {
        const auto is_product = [](const ggml_tensor * each) {
            return ggml_fv_is_op(each) && ggml_fv_get_params(each).op == GGML_FV_PRODUCT;
        };
        waiter->next_product =
            int(std::find_if(graph->nodes + node + 1, graph->nodes + graph->n_nodes, is_product) - graph->nodes);
        waiter->fetched = 0;
    }
    if (waiter->next_product == graph->n_nodes || params->nth == 1) {
        return ggml_barrier(params->threadpool);
    }
    // The counters are used as ggml's own barrier without OpenMP uses them, so the two can alternate.
    auto &    arrived = *static_cast<std::atomic<int> *>(waiter->arrived);
    auto &    passed  = *static_cast<std::atomic<int> *>(waiter->passed);
    const int before  = passed.load(std::memory_order_relaxed);
    if (arrived.fetch_add(1) == params->nth - 1) {
        arrived.store(0, std::memory_order_relaxed);
        passed.fetch_add(1);
        return;
    }
    const ggml_tensor * weights = graph->nodes[waiter->next_product]->src[0];
    const size_t        share   = weights->nb[1] * weights->ne[1] / params->nth;
    const uint8_t *     own     = fv::row<uint8_t>(weights) + share * params->ith;

    fv::idler idle = {own + waiter->fetched, own + std::min(share, fv::MOST_FETCHED_FOR_A_PRODUCT)};
    idle.until([&] { return passed.load(std::memory_order_acquire) != before; });
    waiter->fetched = idle.wanted - own;
}

int ggml_fv_compute(const ggml_compute_params * params, const ggml_cgraph * graph, int first, ggml_fv_waiter * waiter) {
    if (!fv::has_work(graph->nodes[first])) {
        return first;
    }
    const fv_kernels * kernels = fv_kernels_selected();
    GGML_ASSERT(kernels && "FV_KERNEL names no kernel that this CPU runs");

    const auto  start  = reinterpret_cast<uintptr_t>(params->wdata);
    fv::scratch memory = {start, params->ith, params->nth};
    fv::team    threads(memory);
    if (params->ith == 0) {
        threads.reset();
    }
    ggml_fv_wait(params, graph, first - 1, waiter);

    for (int i = first;;) {
        const int  reader = fv::next_in_run(graph, i);
        const bool joined = reader >= 0 && fv::can_make_input(graph->nodes[reader], graph->nodes[i]);
        i                 = joined ? reader : i;

        fv::scratch rest = memory;
        fv::with_op(graph->nodes[i], rest, joined, [&](const auto & op) {
            GGML_ASSERT(rest.next - start <= params->wsize);
            op.run(threads, *kernels);
        });
        if (fv::COUNTS_TASKS && threads.thread == 0) {
            fv::report_tasks(graph->nodes[i], threads);
        }
        const int next = fv::next_in_run(graph, i);
        if (next < 0) {
            return i;
        }
        if (fv::is_linear(graph->nodes[i])) {
            fv::announce_next_weights(graph, i, memory, threads);
        }
        threads.barrier();
        i = next;
    }
}
