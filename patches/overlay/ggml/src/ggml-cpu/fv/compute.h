// What ggml's CPU backend calls. A graph with any node that our kernels serve is planned as steps, and run here.
#pragma once

#include "ggml-cpu.h"

#ifdef __cplusplus
extern "C" {
#endif

struct ggml_backend_graph_optimize_params;
struct ggml_compute_params;
struct ggml_fv_plan;

// ggml's own code for one node.
typedef void (*ggml_fv_forward)(struct ggml_compute_params * params, struct ggml_tensor * node);

// The instruction set in use, as FV_KERNEL would name it.
const char * ggml_fv_kernel_name(void);

// What ggml-fv.h says that the backend gives; null for any other name.
void * ggml_fv_get_proc_address(const char * name);

// Whether our kernels multiply these weights as the file has them, so that ggml must not repack them.
bool ggml_fv_needs_no_repack(const struct ggml_tensor * weights);

// Before memory is allocated: reorders nodes and keeps tensors alive, so that more of them can be fused.
void ggml_fv_graph_optimize(ggml_backend_t backend, struct ggml_cgraph * graph,
                            struct ggml_backend_graph_optimize_params * params);

// Adds our scratch memory, and allows no more threads than the process has CPUs, since they wait by spinning.
void ggml_fv_adjust_cplan(const struct ggml_cgraph * graph, int asked_threads, struct ggml_cplan * cplan);

// Gives the thread count and the work size that were found for this graph before, if they were.
bool ggml_fv_recall_cplan(const struct ggml_cgraph * graph, int asked_threads, struct ggml_cplan * cplan);

// Null if ggml runs the whole graph. The graph's inputs must have been set.
struct ggml_fv_plan * ggml_fv_plan_new(const struct ggml_cgraph * graph, const struct ggml_cplan * cplan);
void                  ggml_fv_plan_free(struct ggml_fv_plan * plan);

// Every thread calls this.
enum ggml_status ggml_fv_compute(struct ggml_fv_plan * plan, struct ggml_compute_params * params,
                                 ggml_fv_forward forward);

#ifdef __cplusplus
}
#endif
