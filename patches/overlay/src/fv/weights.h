// Loads our tensor types into any of upstream's architectures, which ask for their tensors as they always do.
// A file whose parts do not fit is refused, since the kernels check nothing.
#pragma once

#include "frozen-table.h"
#include "ggml-fv.h"
#include "index-file.h"
#include "llama-arch.h"
#include "own-models.h"

#include <functional>
#include <memory>
#include <vector>

constexpr uint32_t FV_MAX_CONTEXT = 16777216;

struct llama_model;
struct llama_model_base;
struct llama_model_loader;

// Upstream's way to create a tensor. With `is_plain`, it lies in the CPU's ordinary memory whatever it is part of.
using fv_tensor_maker = std::function<ggml_tensor *(const LLM_TN_IMPL & name, std::initializer_list<int64_t> shape,
                                                    int flags, bool is_plain)>;

class fv_weights {
  public:
    fv_index_search search;

    // Call this before the hyperparameters are read, since some of upstream's checks abort.
    explicit fv_weights(const llama_model_loader & loader);

    fv_weights(const fv_weights &) = delete;

    bool has_codes() const { return code_bits > 0; }

    void adjust_hparams(llama_model & model, const llama_model_loader & loader) const;

    ggml_tensor * create_tensor(const llama_model_loader & loader, const LLM_TN_IMPL & name,
                                std::initializer_list<int64_t> shape, int flags, const fv_tensor_maker & make);

    // What divides each of RoPE's frequencies, for each kind of layer, where the architecture has not asked for it.
    void add_rope_divisors(llama_model_base & model) const;

    // Once the tensors have their memory. It may be called again.
    void place_vocabularies(llama_model & model);

    // Once they have their data. `index` is as for llama_fv_model_load.
    void finish(llama_model & model, llama_model_loader & loader, const std::string & path, const char * index);

    // False if a tensor is no longer as its file had it.
    bool can_be_saved() const { return !is_own && frozen_tables.empty(); }

  private:
    struct ternary_matrix {
        ggml_tensor * tensor;
        int64_t       n_cols, n_rows;
        float         scale;
    };

    bool               is_own           = false;
    uint32_t           code_bits        = 0;
    bool               has_ternary_body = false, norms_input = false, has_rope_halves = false;
    std::vector<float> ternary_scales;

    ggml_fv_codes               codes      = {};
    ggml_tensor                 vocabulary = {};
    std::vector<ternary_matrix> ternary_matrices;

    uint32_t                              fewest_rows = 0;
    std::map<llm_tensor, fv_frozen_table> frozen_tables;

    void read_own_keys(const gguf_context * file, const std::string & architecture);

    ggml_tensor * create_codes(const llama_model_loader & loader, const LLM_TN_IMPL & name, int64_t width,
                               int64_t n_vocab, const fv_tensor_maker & make);
    ggml_tensor * create_ternary(const llama_model_loader & loader, const LLM_TN_IMPL & name, int64_t n_cols,
                                 int64_t n_rows, int place, const fv_tensor_maker & make);
};
