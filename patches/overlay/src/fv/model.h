// Any of our models: a family's layers, with float or ternary matrices, between a learned vocabulary or frozen codes.
#pragma once

#include "family.h"
#include "llama-model.h"

struct llama_model_fv : public llama_model_base {
    static constexpr uint32_t FORMAT_VERSION = 1;
    static constexpr uint32_t MAX_CONTEXT    = 16777216;

    // A layer's matrices, in the order of the file's ternary scales.
    enum matrix { Q, K, V, O, GATE, UP, DOWN, N_MATRICES };

    explicit llama_model_fv(const llama_model_params & params) : llama_model_base(params) {}

    void load_hparams(llama_model_loader & ml) override;
    void load_arch_hparams(llama_model_loader & ml) override;
    void load_arch_tensors(llama_model_loader & ml) override;

    std::unique_ptr<llm_graph_context> build_arch_graph(const llm_graph_params & params) const override;

    const fv_family * family     = nullptr;
    bool              is_ternary = false;
    bool              input_norm = false;
    bool              has_codes  = false;

    // These are metadata, not tensors, so that they can be checked while no data is loaded.
    uint32_t           code_bits    = 0;
    float              prior_step   = 0;
    float              prior_offset = 0;
    std::vector<float> ternary_scales;

    ggml_tensor * codes      = nullptr;
    ggml_tensor * prior      = nullptr;
    ggml_tensor * input_map  = nullptr;
    ggml_tensor * output_map = nullptr;
};
