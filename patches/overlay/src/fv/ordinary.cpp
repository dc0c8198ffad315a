// Which ordinary models our graph can stand in for.
#include "design.h"
#include "families/gemma3.h"
#include "llama-model.h"

#include <algorithm>
#include <set>

namespace {

// Any other tensor, such as a bias or a scale, would be left out.
bool has_only_plain_layers(const llama_model & model) {
    std::set<const ggml_tensor *> used = {model.tok_embd, model.output, model.output_norm};
    for (const llama_layer & layer : model.layers) {
        used.insert({layer.attn_norm, layer.attn_q_norm, layer.attn_k_norm, layer.attn_post_norm, layer.ffn_norm,
                     layer.ffn_post_norm, layer.wq, layer.wk, layer.wv, layer.wo, layer.ffn_gate, layer.ffn_up,
                     layer.ffn_down});
    }
    return std::all_of(model.tensors_by_name.begin(), model.tensors_by_name.end(), [&](const auto & entry) {
        return used.count(entry.second) && (entry.second->ne[1] > 1 || entry.second->type == GGML_TYPE_F32);
    });
}

bool has_even_layers(const llama_hparams & hparams) {
    const uint32_t head_size = hparams.n_embd_head_k();
    for (uint32_t il = 0; il < hparams.n_layer(); ++il) {
        if (hparams.n_head(il) != hparams.n_head() || hparams.n_head_kv(il) != hparams.n_head_kv() ||
            hparams.n_ff(il) != hparams.n_ff() || hparams.n_embd_head_k(il) != head_size ||
            hparams.n_embd_head_v(il) != head_size || hparams.n_rot(il) != head_size) {
            return false;
        }
    }
    return true;
}

} // namespace

const fv_design * fv_design_of_ordinary(const llama_model & model) {
    static const fv_design gemma3 = [] {
        fv_design design;
        design.family = &fv_family_gemma3;
        return design;
    }();
    const bool is_plain = model.arch == LLM_ARCH_GEMMA3 && model.devices.empty() &&
                          model.hparams.f_final_logit_softcapping == 0 && has_even_layers(model.hparams) &&
                          has_only_plain_layers(model);
    return is_plain ? &gemma3 : nullptr;
}
