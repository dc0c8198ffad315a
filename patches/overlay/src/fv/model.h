// Any of our models: a family's layers, with float or ternary matrices, between a learned vocabulary or frozen codes.
#pragma once

#include "design.h"
#include "llama-model.h"

struct llama_model_fv : public llama_model_base, public fv_design {
    static constexpr uint32_t FORMAT_VERSION = 1;
    static constexpr uint32_t MAX_CONTEXT    = 16777216;

    // The fused matmuls read weights as the file has them, so no buffer type may repack them.
    explicit llama_model_fv(const llama_model_params & given) : llama_model_base(given) {
        params.use_extra_bufts = false;
    }

    void load_hparams(llama_model_loader & ml) override;
    void load_arch_hparams(llama_model_loader & ml) override;
    void load_arch_tensors(llama_model_loader & ml) override;

    std::unique_ptr<llm_graph_context> build_arch_graph(const llm_graph_params & params) const override;
};
