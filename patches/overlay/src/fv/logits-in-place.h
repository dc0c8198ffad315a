// Has one of our heads write straight into the context's output. llama.cpp would otherwise copy the logits there on one
// thread, which takes a twentieth of a ternary model's token.
#pragma once

#include "llama-graph.h"

#include <functional>

class fv_logits_in_place : public llm_graph_input_i {
  public:
    // `destination` gives null when the logits must stay in the graph's own memory.
    fv_logits_in_place(ggml_tensor * logits, std::function<float *()> destination)
        : logits(logits), destination(std::move(destination)) {}

    bool can_reuse(const llm_graph_params &) override { return true; }

    void set_input(const llama_ubatch *) override {
        own_memory   = own_memory ? own_memory : logits->data;
        void * given = destination();
        logits->data = given ? given : own_memory;
    }

  private:
    ggml_tensor *            logits;
    std::function<float *()> destination;
    void *                   own_memory = nullptr;
};
