#include "state-stamp.h"

#include "llama-model.h"
#include "tensor-hash.h"

namespace {

constexpr size_t N_PIECES = 64;

// Buffers that repack their tensors cannot copy them out, but do lie in ordinary memory.
uint64_t hash_of(const std::string & name, const ggml_tensor * tensor) {
    fv_hash hash;
    hash.add_facts(name, tensor);
    hash.add_pieces(ggml_nbytes(tensor), N_PIECES, [&](size_t offset, size_t length, char * to) {
        if (fv_is_on_cpu(tensor)) {
            std::memcpy(to, static_cast<const char *>(tensor->data) + offset, length);
        } else {
            ggml_backend_tensor_get(tensor, to, offset, length);
        }
    });
    return hash.digest();
}

uint64_t hash_of(const llama_adapter_lora & lora, float scale) {
    uint64_t weights = 0;
    for (const auto & [name, pair] : lora.ab_map) {
        weights += hash_of(name + ".a", pair.a) + hash_of(name + ".b", pair.b);
    }
    return fv_hash().add(weights).add(scale).add(lora.alpha).digest();
}

} // namespace

uint32_t fv_state_stamp(uint32_t version, const llama_model & model, const llama_cparams & cparams,
                        const llama_adapter_loras * loras, const llama_adapter_cvec * cvec) {
    uint64_t sum = 0; // in which their order plays no part
    for (const auto & [name, tensor] : model.tensors_by_name) {
        sum += tensor->data ? hash_of(name, tensor) : 0;
    }
    for (const auto & [lora, scale] : loras ? *loras : llama_adapter_loras()) {
        sum += hash_of(*lora, scale);
    }
    for (int layer = 0; cvec && layer < int(model.layers.size()); ++layer) {
        sum += cvec->tensor_for(layer) ? hash_of(std::to_string(layer), cvec->tensor_for(layer)) : 0;
    }
    fv_hash hash;
    hash.add(version).add(sum).add(cparams.rope_freq_base).add(cparams.rope_freq_scale).add(cparams.yarn_ext_factor);
    return uint32_t(hash.digest());
}
