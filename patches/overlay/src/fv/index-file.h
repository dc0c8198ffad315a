// Finds the code index that belongs to an ordinary model. docs/format.md specifies the file.
#pragma once

#include "ggml-cpp.h"
#include "ggml-fv-index.h"
#include "llama-mmap.h"

#include <memory>
#include <string>

struct llama_model;
struct llama_model_loader;

struct fv_index {
    std::string   head_name;
    ggml_fv_index tables;

    // The file is copied, so that it can be replaced while the model runs.
    ggml_backend_buffer_ptr bytes;

    std::unique_ptr<llama_mmap> head_mapping; // only where the model's own copy of the head is repacked
};

// As llama_fv_index_info gives it.
struct fv_index_search {
    std::string path;
    std::string reason;
    bool        is_missing = false;
    bool        is_own     = false;
};

const ggml_tensor * fv_head_of(const llama_model & model);

// Null if the model can have an index.
const char * fv_why_no_index(const llama_model & model);

// Null if the model has no index, or has one that cannot be used; then one line of the log says why.
// `choice` is as for llama_fv_model_load.
std::shared_ptr<const fv_index> fv_find_index(const llama_model & model, llama_model_loader & loader,
                                              const std::string & model_path, const char * choice,
                                              fv_index_search & search);
