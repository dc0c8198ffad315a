// The code index, and what speeds a model up, for programs that use libllama.
//
// llama_get_logits and llama_get_logits_ith always give exact logits, computing whatever the index left out.
// llama.cpp's samplers keep the index's speed through the calls below, and so can a program that accepts estimates.
#pragma once

#include "llama.h"

#ifdef __cplusplus
extern "C" {
#endif

// As llama_model_load_from_splits, with a choice of index: a path, "off", or "auto" for the one beside the model.
// Null takes the environment variable FV_INDEX, as every other way of loading does.
LLAMA_API struct llama_model * llama_fv_model_load(const char ** paths, size_t n_paths,
                                                   struct llama_model_params params, const char * index);

// The file that the model's index was read from, or null if it has none.
LLAMA_API const char * llama_fv_model_index_path(const struct llama_model * model);

// The CPU kernels in use, as FV_KERNEL would name them.
LLAMA_API const char * llama_fv_kernels_name(void);

// False once any graph of this process has left a matmul or attention to ggml, whose bits follow the batch's size.
LLAMA_API bool llama_fv_bits_ignore_batches(void);

// Calls `use` for each matrix that a graph multiplies by. The reason says why our kernels do not, and is null if they
// do.
typedef void (*llama_fv_weights_callback)(enum ggml_type type, const char * reason, void * data);
LLAMA_API void llama_fv_model_weights(const struct llama_model * model, llama_fv_weights_callback use, void * data);

struct llama_fv_index_info {
    const char * path;       // of the index that was tried, or null
    const char * reason;     // why none is used, or null if one is
    bool         is_missing; // one was looked for, and none was found
    bool         is_own;     // that index is whole, and was made for these weights

    // What an index of this model would have. Its bits are 0 if the model can have none.
    int   code_bits;
    int   fewest_rows;
    float saving; // the share of what a token reads

    size_t head_bytes;
    size_t token_bytes; // of weights that a token reads with no index
};

// The texts last as long as the model. One that was loaded with no_alloc tries only an index that was chosen.
LLAMA_API struct llama_fv_index_info llama_fv_model_index_info(const struct llama_model * model);

// Whether a multi-token head was loaded. Some architectures have one in their files, and no graph for it.
LLAMA_API bool llama_fv_model_has_draft_head(const struct llama_model * model);

// A context uses its model's index unless it is told not to.
LLAMA_API void llama_fv_set_use_index(struct llama_context * ctx, bool use);

// The logits of the tokens in a sequence are always exact. This names them after its state was restored or copied.
LLAMA_API void llama_fv_set_sequence_tokens(struct llama_context * ctx, llama_seq_id sequence,
                                            const llama_token * tokens, size_t count);

// As llama_get_logits_ith, but the logits of unlikely tokens may be estimates.
LLAMA_API float * llama_fv_get_estimated_logits_ith(struct llama_context * ctx, int32_t i);

// The rest work on that row, and do nothing to one that has no estimates.
LLAMA_API bool llama_fv_has_estimates(struct llama_context * ctx, int32_t i);

// Makes the logits of these tokens exact. Ids outside the vocabulary are passed over.
LLAMA_API void llama_fv_exact_logits(struct llama_context * ctx, int32_t i, const llama_token * tokens, size_t count);

// Makes exact whatever `sampler` could choose. llama_sampler_sample and common_sampler_sample call this themselves.
LLAMA_API void llama_fv_exact_logits_for_sampler(struct llama_context * ctx, int32_t i,
                                                 const struct llama_sampler * sampler);

#ifdef __cplusplus
}
#endif
