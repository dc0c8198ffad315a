// The calls of llama-fv.h that say what a model gets.
#include "ggml-fv.h"
#include "index-file.h"
#include "index-saving.h"
#include "llama-fv.h"
#include "llama-model.h"
#include "tensor-hash.h"
#include "weights.h"

#include <algorithm>

namespace {

const ggml_fv_cpu * cpu_backend() {
    ggml_backend_reg_t cpu = ggml_backend_reg_by_name("CPU");
    return cpu ? static_cast<const ggml_fv_cpu *>(ggml_backend_reg_get_proc_address(cpu, GGML_FV_CPU)) : nullptr;
}

// A tied head may be a second copy of the embedding.
bool is_only_looked_up(const llama_model & model, const ggml_tensor * tensor) {
    return (tensor == model.tok_embd && model.output && model.output != tensor) || tensor == model.per_layer_tok_embd ||
           tensor == model.pos_embd || tensor == model.type_embd;
}

size_t bytes_for_a_token(const llama_model & model) {
    const double share =
        model.hparams.n_expert ? double(model.hparams.n_expert_used_max()) / model.hparams.n_expert : 1;

    double sum = 0;
    for (const auto & [name, tensor] : model.tensors_by_name) {
        sum += is_only_looked_up(model, tensor)
                   ? 0
                   : double(ggml_nbytes(tensor)) * (name.find("_exps.") != std::string::npos ? share : 1);
    }
    return size_t(sum);
}

} // namespace

const char * llama_fv_kernels_name() {
    return cpu_backend() ? cpu_backend()->kernel_name : "ggml";
}

bool llama_fv_bits_ignore_batches() {
    return cpu_backend() && !cpu_backend()->has_left_products_to_ggml();
}

void llama_fv_model_weights(const llama_model * model, llama_fv_weights_callback use, void * data) {
    for (const auto & [name, tensor] : model->tensors_by_name) {
        const bool is_weight = name.find(".weight") != std::string::npos && ggml_n_dims(tensor) > 1;
        if (is_weight && !is_only_looked_up(*model, tensor)) {
            use(tensor->type,
                fv_is_on_cpu(tensor) && cpu_backend() ? cpu_backend()->why_left_to_ggml(tensor)
                                                      : "it runs on another device",
                data);
        }
    }
}

bool llama_fv_model_has_draft_head(const llama_model * model) {
    const auto is_of_head = [](const auto & named) { return named.first.find("nextn.eh_proj") != std::string::npos; };
    return model->arch == LLM_ARCH_GEMMA4_ASSISTANT ||
           std::any_of(model->tensors_by_name.begin(), model->tensors_by_name.end(), is_of_head);
}

const char * llama_fv_model_index_path(const llama_model * model) {
    return model->code_index && !model->fv->search.path.empty() ? model->fv->search.path.c_str() : nullptr;
}

llama_fv_index_info llama_fv_model_index_info(const llama_model * model) {
    const fv_index_search & search = model->fv->search;

    llama_fv_index_info info = {};
    info.path                = search.path.empty() ? nullptr : search.path.c_str();
    info.reason              = search.reason.empty() ? nullptr : search.reason.c_str();
    info.is_missing          = search.is_missing;
    info.is_own              = search.is_own;
    info.token_bytes         = bytes_for_a_token(*model);
    if (!fv_why_no_index(*model)) {
        const ggml_tensor * head = fv_head_of(*model);
        info.code_bits           = fv_usual_code_bits(head->ne[0]);
        info.fewest_rows         = fv_usual_fewest_rows(head->ne[1]);
        info.head_bytes          = ggml_nbytes(head);

        // A token has a prior, a scale and a spread beside its code.
        const size_t size = head->ne[1] * (info.code_bits / 8 + 8) + sizeof(uint16_t) * info.code_bits * head->ne[0];
        info.saving       = float(fv_bytes_saved(head, size, info.fewest_rows) / double(info.token_bytes));
    }
    return info;
}
