// What a model would take of the machine's memory, before it is loaded.
#pragma once

#include "../../ggml/src/ggml-usable-memory.h"
#include "common.h"
#include "fit.h"

#include <algorithm>
#include <filesystem>

// The bytes of a model, and those that grow with its context.
struct fv_memory_needs {
    int64_t  weights     = 0;
    int64_t  context     = 0;
    uint32_t n_ctx_train = 0;
    bool     uses_device = false;

    void add(common_params params) {
        const llama_model_params   model    = common_model_params_to_llama(params);
        const llama_context_params settings = common_context_params_to_llama(params);
        for (const auto & row : common_fit_measure(params.model.get_paths(), &model, &settings, &n_ctx_train, nullptr,
                                                   GGML_LOG_LEVEL_ERROR)) {
            weights += row.model;
            context += row.context + row.compute;
            uses_device |= row.kind == common_memory_breakdown_row::DEVICE;
        }
    }

    // A multi-token head's context cannot be measured without its model's. It has one layer, so a quarter is ample.
    void add_head(const common_params & params) {
        context += context / 4;
        weights += params.speculative.has_dft()
                       ? std::filesystem::file_size(std::filesystem::u8path(params.speculative.draft.mparams.path))
                       : 0;
    }

    // What the machine would have left.
    int64_t spare(const common_params & params) const {
        size_t free = 0, total = 0;
        ggml_backend_dev_memory(ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU), &free, &total);
        return std::min(int64_t(total) - int64_t(params.fit_params_target[0]), ggml_usable_memory()) - weights -
               context;
    }
};
