// What ggml's CPU backend calls to run the operations of ggml-fv.h.
#pragma once

#include "ggml-fv.h"

#ifdef __cplusplus
extern "C" {
#endif

struct ggml_compute_params;

// One thread's state for ggml_fv_wait, which starts as zeros but for the thread pool's two barrier counters.
struct ggml_fv_waiter {
    void * arrived;
    void * passed;
    int    next_product;
    size_t fetched;
};

// The barrier after a node. While a single-token product lies ahead, a thread fetches its weights as it waits: most of
// ggml's nodes between two products keep one thread busy and the memory idle.
void ggml_fv_wait(const struct ggml_compute_params * params, const struct ggml_cgraph * graph, int node,
                  struct ggml_fv_waiter * waiter);

// No more than the process has CPUs, if the graph holds any of ours: they wait by spinning.
int ggml_fv_threads(const struct ggml_cgraph * graph, int wanted);

// Scratch bytes for a node; 0 if it is not one of ours.
size_t ggml_fv_work_size(const struct ggml_tensor * node, int n_threads);

// Runs node `first` and those of ours that follow it directly. Returns the index of the last one run.
int ggml_fv_compute(const struct ggml_compute_params * params, const struct ggml_cgraph * graph, int first,
                    struct ggml_fv_waiter * waiter);

#ifdef __cplusplus
}
#endif
