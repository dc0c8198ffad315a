// Allocates the logits of one of our heads in the context's output buffer. llama.cpp would otherwise copy them there on
// one thread, which takes a twentieth of a ternary model's token.
#pragma once

#include "ggml-fv.h"
#include "llama-graph.h"

#include <functional>

// Gives the buffer that opens with a batch's logits, if `n_rows` are all of them; else null.
using fv_logits_buffer = std::function<ggml_backend_buffer_t(int64_t n_rows)>;

// Keeps a graph from being reused once its logits belong elsewhere.
class fv_logits_output : public llm_graph_input_i {
  public:
    fv_logits_output(ggml_tensor * logits, fv_logits_buffer find) : logits(logits), find(std::move(find)) {
        buffer = this->find(logits->ne[1]);
        if (buffer) {
            GGML_ASSERT(ggml_backend_tensor_alloc(buffer, logits, ggml_backend_buffer_get_base(buffer)) ==
                        GGML_STATUS_SUCCESS);
        }
    }

    bool can_reuse(const llm_graph_params &) override {
        return find(logits->ne[1]) == buffer && (!buffer || ggml_backend_buffer_get_base(buffer) == logits->data);
    }

    void set_input(const llama_ubatch *) override {}

  private:
    const ggml_tensor *   logits;
    fv_logits_buffer      find;
    ggml_backend_buffer_t buffer;
};

// Call this before the graph is allocated.
inline void fv_place_logits(const llm_graph_params & params, fv_logits_buffer find) {
    ggml_tensor * logits = params.res->get_logits();
    // With a backend sampler, the context may not want the raw logits at all.
    if (logits && (ggml_fv_is_op(logits) || ggml_fv_is_vocabulary(logits->src[0])) && !ggml_is_empty(logits) &&
        params.samplers.empty()) {
        params.res->add_input(std::make_unique<fv_logits_output>(logits, std::move(find)));
    }
}
