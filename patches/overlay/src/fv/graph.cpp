// The graph of any family, body and vocabulary. A norm that the family lacks has a null weight. Activations
// are [length, tokens] throughout.
#include "design.h"
#include "ggml-fv.h"
#include "llama-kv-cache-iswa.h"
#include "llama-kv-cache.h"
#include "llama-model.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace {

// Rotating (1, ..., 1, 0, ..., 0) gives a token's cosines and sines, under whatever RoPE options are set.
struct unit_heads_input : llm_graph_input_i {
    ggml_tensor * heads = nullptr;

    void set_input(const llama_ubatch *) override {
        const int64_t half = heads->ne[0] / 2;
        auto *        data = static_cast<float *>(heads->data);
        for (int64_t i = 0; i < 2 * heads->ne[2]; ++i) {
            std::fill_n(data + i * half, half, i % 2 ? 0.0f : 1.0f);
        }
    }

    bool can_reuse(const llm_graph_params & params) override { return heads->ne[2] == params.ubatch.n_tokens; }
};

struct cache_inputs {
    const llama_kv_cache_context * cache;
    const llm_attn_mask &          mask;
    ggml_tensor *                  k_cells;
    ggml_tensor *                  v_cells;
};

struct fv_graph : llm_graph_context {
    const fv_design & ours;

    ggml_tensor *                  positions   = nullptr;
    llm_graph_input_attn_kv *      plain       = nullptr;
    llm_graph_input_attn_kv_iswa * windowed    = nullptr;
    std::array<ggml_tensor *, 2>   rope_tables = {}; // for full and for windowed layers; null if RoPE is not fused

    fv_graph(const fv_design & ours, const llm_graph_params & params) : llm_graph_context(params), ours(ours) {
        positions = build_inp_pos();
        if (hparams.swa_type == LLAMA_SWA_TYPE_NONE) {
            plain = build_attn_inp_kv();
        } else {
            windowed = build_attn_inp_kv_iswa();
        }
        ggml_tensor * wanted = build_inp_out_ids();
        build_rope_tables();

        ggml_tensor * hidden = embed();
        for (int il = 0; il < n_layer; ++il) {
            const llama_layer & layer = model.layers[il];
            ggml_tensor *       kept  = il == n_layer - 1 ? wanted : nullptr;

            ggml_tensor * branch = attend(hidden, il);
            branch = project(kept ? ggml_get_rows(ctx0, branch, kept) : branch, layer.attn_sub_norm, layer.wo, il,
                             fv_design::O);
            hidden = norm(branch, layer.attn_post_norm, hidden, kept);
            branch = project(gated(hidden, il), layer.ffn_sub_norm, layer.ffn_down, il, fv_design::DOWN);
            hidden = norm(branch, layer.ffn_post_norm, hidden);
            hidden = build_cvec(hidden, il);
            cb(hidden, "l_out", il);
        }
        res->t_embd = norm(hidden, model.output_norm, nullptr);
        cb(res->t_embd, "result_norm", -1);
        res->t_logits = logits(res->t_embd);
        cb(res->t_logits, "result_output", -1);
        ggml_build_forward_expand(gf, res->t_logits);
    }

    ggml_tensor * fused(ggml_fv_op op, int64_t length, int64_t count, std::initializer_list<ggml_tensor *> sources,
                        std::array<float, 3> scales = {}) const {
        const ggml_fv_params params = {
            op,     norm_rms_eps, {scales[0], scales[1], scales[2]}, uint8_t(ours.family->activation), ours.input_norm,
            nullptr};
        ggml_tensor *       node = ggml_fv_new_op(ctx0, params, length, count, sources.begin(), sources.size());
        const ggml_tensor * x    = node->src[0];
        if ((op == GGML_FV_MATMUL || op == GGML_FV_GATED) && ggml_fv_is_op(x) &&
            ggml_fv_get_params(x).op == GGML_FV_NORM) {
            std::copy_n(x->src, GGML_MAX_SRC - GGML_FV_NORM_SOURCES, node->src + GGML_FV_NORM_SOURCES);
        }
        return node;
    }

    ggml_tensor * columns(ggml_tensor * x, int64_t first, int64_t count) const {
        return count == x->ne[0] ? x : ggml_view_2d(ctx0, x, count, x->ne[1], x->nb[1], first * sizeof(float));
    }

    ggml_tensor * norm(ggml_tensor * x, ggml_tensor * norm_weight, ggml_tensor * residual,
                       ggml_tensor * rows = nullptr) const {
        return fused(GGML_FV_NORM, n_embd, x->ne[1], {x, norm_weight, residual, rows});
    }

    ggml_tensor * map(ggml_tensor * matrix, ggml_tensor * x) const {
        return fused(GGML_FV_MATMUL, matrix->ne[1], x->ne[1], {x, nullptr, matrix});
    }

    ggml_tensor * embed() const {
        if (!ours.has_codes) {
            return build_inp_embd(model.tok_embd, ours.family->scales_embedding ? std::sqrt(float(n_embd)) : 1.0f);
        }
        auto          input = std::make_unique<llm_graph_input_embd>(n_embd);
        ggml_tensor * hidden;
        if (ubatch.token) {
            res->t_inp_tokens = input->tokens = ggml_new_tensor_1d(ctx0, GGML_TYPE_I32, n_tokens);
            ggml_set_input(input->tokens);
            hidden =
                map(ours.input_map, fused(GGML_FV_EXPAND_CODES, ours.code_bits, n_tokens, {ours.codes, input->tokens}));
        } else {
            hidden = input->embd = ggml_new_tensor_2d(ctx0, GGML_TYPE_F32, n_embd, n_tokens);
            ggml_set_input(input->embd);
        }
        res->add_input(std::move(input));
        res->t_inp_embd = hidden;
        ggml_build_forward_expand(gf, hidden);
        return hidden;
    }

    ggml_tensor * logits(ggml_tensor * hidden) const {
        if (!ours.has_codes) {
            return ggml_mul_mat(ctx0, model.output, hidden); // where a code index looks for it
        }
        const int64_t n_vocab      = model.vocab.n_tokens();
        const bool    narrow_prior = ours.prior->type == GGML_TYPE_I16;

        ggml_tensor * scores = fused(GGML_FV_LOGITS, n_vocab, hidden->ne[1],
                                     {ours.codes, map(ours.output_map, hidden), narrow_prior ? ours.prior : nullptr},
                                     {ours.prior_step, ours.prior_offset});
        return narrow_prior ? scores : ggml_add(ctx0, scores, ggml_view_1d(ctx0, ours.prior, n_vocab, 0));
    }

    float scale(int il, fv_design::matrix matrix) const {
        return ours.is_ternary ? ours.ternary_scales[il * fv_design::N_MATRICES + matrix] : 1;
    }

    // Float matrices stay ordinary nodes, so that the backend can choose whose kernel is quicker.
    static bool fuses(std::initializer_list<const ggml_tensor *> matrices) {
        return std::all_of(matrices.begin(), matrices.end(), [](auto * each) { return ggml_is_quantized(each->type); });
    }

    // A ternary matmul keeps its matrix's padding rows, which the norm that follows leaves out.
    ggml_tensor * project(ggml_tensor * x, ggml_tensor * norm_weight, ggml_tensor * weights, int il,
                          fv_design::matrix matrix) const {
        if (!fuses({weights})) {
            return ggml_mul_mat(ctx0, weights,
                                norm_weight ? fused(GGML_FV_NORM, x->ne[0], x->ne[1], {x, norm_weight}) : x);
        }
        return fused(GGML_FV_MATMUL, weights->ne[1], x->ne[1], {x, norm_weight, weights}, {scale(il, matrix)});
    }

    ggml_tensor * gate_with_ggml(ggml_tensor * gate, ggml_tensor * up) const {
        switch (ours.family->activation) {
        case GGML_FV_GELU: return ggml_geglu_split(ctx0, gate, up);
        case GGML_FV_SILU: return ggml_swiglu_split(ctx0, gate, up);
        case GGML_FV_SQUARED_RELU: return ggml_mul(ctx0, ggml_sqr(ctx0, ggml_relu(ctx0, gate)), up);
        }
        GGML_ABORT("unknown activation");
    }

    ggml_tensor * gated(ggml_tensor * hidden, int il) const {
        const llama_layer & layer = model.layers[il];
        if (!fuses({layer.ffn_gate, layer.ffn_up})) {
            ggml_tensor * x = norm(hidden, layer.ffn_norm, nullptr);
            return gate_with_ggml(ggml_mul_mat(ctx0, layer.ffn_gate, x), ggml_mul_mat(ctx0, layer.ffn_up, x));
        }
        return columns(fused(GGML_FV_GATED, layer.ffn_gate->ne[1], hidden->ne[1],
                             {hidden, layer.ffn_norm, layer.ffn_gate, layer.ffn_up},
                             {scale(il, fv_design::GATE), scale(il, fv_design::UP)}),
                       0, hparams.n_ff());
    }

    std::array<ggml_tensor *, 3> qkv(ggml_tensor * hidden, int il) const {
        const llama_layer & layer = model.layers[il];
        if (!fuses({layer.wq, layer.wk, layer.wv})) {
            ggml_tensor * x = norm(hidden, layer.attn_norm, nullptr);
            return {ggml_mul_mat(ctx0, layer.wq, x), ggml_mul_mat(ctx0, layer.wk, x), ggml_mul_mat(ctx0, layer.wv, x)};
        }
        const int64_t k_at = layer.wq->ne[1], v_at = k_at + layer.wk->ne[1];
        ggml_tensor * all = fused(GGML_FV_MATMUL, v_at + layer.wv->ne[1], n_tokens,
                                  {hidden, layer.attn_norm, layer.wq, layer.wk, layer.wv},
                                  {scale(il, fv_design::Q), scale(il, fv_design::K), scale(il, fv_design::V)});
        return {columns(all, 0, n_head * n_embd_head_k), columns(all, k_at, n_embd_k_gqa),
                columns(all, v_at, n_embd_v_gqa)};
    }

    cache_inputs cache_of(int il) const {
        if (plain) {
            return {plain->mctx, plain->self_attn_mask, plain->self_k_idxs, plain->self_v_idxs};
        }
        if (hparams.is_swa(il)) {
            return {windowed->mctx->get_swa(), windowed->self_attn_mask_swa, windowed->self_k_idxs_swa,
                    windowed->self_v_idxs_swa};
        }
        return {windowed->mctx->get_base(), windowed->self_attn_mask, windowed->self_k_idxs, windowed->self_v_idxs};
    }

    void build_rope_tables() {
        const llama_kv_cache_context * cache = cache_of(0).cache;
        if (!cparams.flash_attn || cache->type_k() != GGML_TYPE_F16 || cache->type_v() != GGML_TYPE_F16 ||
            n_embd_head_k % GGML_FV_HALF_MULTIPLE != 0) {
            return;
        }
        auto input   = std::make_unique<unit_heads_input>();
        input->heads = ggml_new_tensor_3d(ctx0, GGML_TYPE_F32, n_embd_head_k, 1, n_tokens);
        ggml_set_input(input->heads);
        for (int il = 0; il < n_layer; ++il) {
            if (ggml_tensor *& table = rope_tables[hparams.is_swa(il)]; !table) {
                table = ggml_reshape_2d(ctx0, build_rope(input->heads, positions, il), n_embd_head_k, n_tokens);
                ggml_build_forward_expand(gf, table);
            }
        }
        res->add_input(std::move(input));
    }

    ggml_tensor * attend(ggml_tensor * hidden, int il) const {
        const llama_layer & layer = model.layers[il];
        const auto [q, k, v]      = qkv(hidden, il);

        ggml_tensor * table = rope_tables[hparams.is_swa(il)];
        if (!table) {
            return attend_with_ggml(q, k, v, il);
        }
        const cache_inputs in      = cache_of(il);
        ggml_tensor *      keys    = in.cache->get_k(ctx0, il);
        ggml_tensor *      values  = in.cache->get_v(ctx0, il);
        ggml_tensor *      rotated = fused(GGML_FV_ROPE_STORE, q->ne[0], n_tokens,
                                           {q, k, v, layer.attn_q_norm, layer.attn_k_norm, table, keys->view_src,
                                            values->view_src, in.k_cells, in.v_cells});
        return build_attn_mha(ggml_reshape_3d(ctx0, rotated, n_embd_head_k, n_head, n_tokens), keys, values, nullptr,
                              in.mask.raw, in.mask.rows, nullptr, nullptr, 0, hparams.f_attention_scale, il);
    }

    // Serves the cache types and layouts that the fused RoPE does not write.
    ggml_tensor * attend_with_ggml(ggml_tensor * q, ggml_tensor * k, ggml_tensor * v, int il) const {
        const auto heads = [&](ggml_tensor * x) {
            return ggml_cont_3d(ctx0, x, n_embd_head_k, x->ne[0] / n_embd_head_k, n_tokens);
        };
        const auto rope = [&](ggml_tensor * x, ggml_tensor * norm_weight) {
            return build_rope(norm_weight ? build_norm(heads(x), norm_weight, nullptr, LLM_NORM_RMS, il) : heads(x),
                              positions, il);
        };
        const auto with = [&](auto * input) {
            return build_attn(input, nullptr, nullptr, nullptr, rope(q, model.layers[il].attn_q_norm),
                              rope(k, model.layers[il].attn_k_norm), heads(v), nullptr, nullptr, nullptr,
                              hparams.f_attention_scale, il);
        };
        return plain ? with(plain) : with(windowed);
    }
};

} // namespace

std::unique_ptr<llm_graph_context> fv_build_graph(const fv_design & design, const llm_graph_params & params) {
    return std::make_unique<fv_graph>(design, params);
}
