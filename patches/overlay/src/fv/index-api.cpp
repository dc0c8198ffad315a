// The calls of llama-fv.h, that work on a context.
#include "index-head.h"
#include "llama-context.h"
#include "llama-fv.h"
#include "llama-model.h"

#include <optional>

namespace {

// The output's place among the context's logits, if they come from an index and no backend sampler narrowed them.
std::optional<size_t> indexed_row(llama_context * ctx, int32_t output) {
    const float * logits = ctx->get_index_head() ? llama_fv_get_estimated_logits_ith(ctx, output) : nullptr;
    if (!logits || logits != ctx->get_logits_ith(output)) {
        return std::nullopt;
    }
    return (logits - ctx->get_logits()) / ctx->get_model().vocab.n_tokens();
}

} // namespace

void fv_complete_logits(llama_context * ctx) {
    if (fv_index_head * head = ctx->get_index_head()) {
        for (size_t row = 0; row < GGML_FV_MAX_INDEXED_ROWS; ++row) {
            head->complete_for_reading(ctx->get_logits(), row);
        }
    }
}

void fv_complete_logits(llama_context * ctx, int32_t output) {
    if (const auto row = indexed_row(ctx, output)) {
        ctx->get_index_head()->complete_for_reading(ctx->get_logits(), *row);
    }
}

void llama_fv_set_use_index(llama_context * ctx, bool use) {
    if (fv_index_head * head = ctx->get_index_head()) {
        head->is_allowed = use;
    }
}

void llama_fv_set_sequence_tokens(llama_context * ctx, llama_seq_id sequence, const llama_token * tokens,
                                  size_t count) {
    if (fv_index_head * head = ctx->get_index_head()) {
        head->set_sequence_tokens(sequence, tokens, count);
    }
}

float * llama_fv_get_estimated_logits_ith(llama_context * ctx, int32_t i) {
    float * narrowed = llama_get_sampled_logits_ith(ctx, i);
    return narrowed ? narrowed : ctx->get_logits_ith(i);
}

bool llama_fv_has_estimates(llama_context * ctx, int32_t i) {
    const auto row = indexed_row(ctx, i);
    return row && ctx->get_index_head()->has_estimates(*row);
}

void llama_fv_exact_logits(llama_context * ctx, int32_t i, const llama_token * tokens, size_t count) {
    if (const auto row = indexed_row(ctx, i)) {
        ctx->get_index_head()->make_exact(ctx->get_logits(), *row, {tokens, tokens + count});
    }
}

void llama_fv_exact_logits_for_sampler(llama_context * ctx, int32_t i, const llama_sampler * sampler) {
    if (const auto row = indexed_row(ctx, i)) {
        ctx->get_index_head()->prepare_for_sampler(ctx->get_logits(), *row, sampler);
    }
}
