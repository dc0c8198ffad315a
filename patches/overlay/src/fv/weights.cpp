#include "weights.h"

#include "keys.h"
#include "llama-fv-base-model.h"
#include "llama-model.h"
#include "parts.h"

#include <optional>

namespace {

// In the order of a layer's ternary scales.
constexpr llm_tensor MATRICES[] = {LLM_TENSOR_ATTN_Q,   LLM_TENSOR_ATTN_K, LLM_TENSOR_ATTN_V,  LLM_TENSOR_ATTN_OUT,
                                   LLM_TENSOR_FFN_GATE, LLM_TENSOR_FFN_UP, LLM_TENSOR_FFN_DOWN};
constexpr int        N_MATRICES = std::size(MATRICES);

bool is_table(llm_tensor tensor) {
    return tensor == LLM_TENSOR_TOKEN_EMBD || tensor == LLM_TENSOR_OUTPUT || tensor == LLM_TENSOR_PER_LAYER_TOKEN_EMBD;
}

bool is_positive(float value) {
    return std::isfinite(value) && value > 0;
}

void check_layers(const fv_keys & keys) {
    const uint32_t n_layers = keys.count("block_count");
    fv_require(n_layers > 0 && n_layers <= LLAMA_MAX_LAYERS, format("there must be 1 to %d layers", LLAMA_MAX_LAYERS));
    fv_require(keys.count("context_length") > 0 && keys.count("context_length") <= FV_MAX_CONTEXT,
               format("the context length must be 1 to %u", FV_MAX_CONTEXT));
    if (!keys.has("attention.sliding_window")) {
        fv_require(!keys.has("attention.sliding_window_pattern") && !keys.has("rope.freq_base_swa"),
                   "without a sliding window, its other keys are not part of the format");
        return;
    }
    fv_require(keys.count("attention.sliding_window") > 0 && keys.count("attention.sliding_window") <= FV_MAX_CONTEXT,
               format("the sliding window must be positive, and at most %u", FV_MAX_CONTEXT));
    fv_require(keys.flags("attention.sliding_window_pattern").size() == n_layers,
               "key sliding_window_pattern must be booleans, with one entry a layer");
    keys.real("rope.freq_base_swa");
}

void check_body(const llama_hparams & hparams) {
    const uint64_t head_size = hparams.n_embd_head_k(), n_heads = hparams.n_head();
    for (uint32_t il = 0; il < hparams.n_layer(); ++il) {
        fv_require(hparams.n_head(il) == n_heads && hparams.n_head_kv(il) == hparams.n_head_kv() &&
                       hparams.n_ff(il) == hparams.n_ff(),
                   "all layers must have the same shape");
        fv_require(hparams.n_embd_head_k(il) == head_size && hparams.n_embd_head_v(il) == head_size &&
                       hparams.n_rot(il) == head_size && head_size % 2 == 0,
                   "keys, values and RoPE must share one even head size");
    }
    fv_require(hparams.n_head_kv() > 0 && n_heads % hparams.n_head_kv() == 0,
               "the head count must be a multiple of the KV head count");
    for (const uint64_t length : {uint64_t(hparams.n_embd), uint64_t(hparams.n_ff()), n_heads * head_size}) {
        fv_require(length > 0 && length <= GGML_FV_MAX_COLS,
                   format("width, feed-forward length and heads x head size must be 1 to %d", GGML_FV_MAX_COLS));
    }
    fv_require(is_positive(hparams.f_norm_rms_eps) && is_positive(hparams.rope_freq_base_train) &&
                   is_positive(hparams.rope_freq_base_train_swa),
               "the norm epsilon and RoPE bases must be finite and positive");
}

} // namespace

fv_weights::fv_weights(const llama_model_loader & loader) {
    if (fv_is_own_model(loader.metadata)) {
        read_own_keys(loader.metadata, loader.get_arch_name());
    }
    if (fv_is_frozen(loader.metadata)) {
        const fv_keys keys(loader.metadata, "fv-vocabulary");
        keys.require_version("format_version", FV_VOCABULARY_VERSION);
        keys.allow_only({"format_version", "fewest_rows"});
        fewest_rows = keys.count("fewest_rows");
    }
}

// Scales are keys, not tensors, so that they can be checked while no data is loaded.
void fv_weights::read_own_keys(const gguf_context * file, const std::string & architecture) {
    const fv_keys keys(file, "fv"), body(file, architecture);
    keys.require_version("format_version", FV_FORMAT_VERSION);
    keys.allow_only({"format_version", "code_bits", "prior_step", "prior_offset", "embedding_scale", "ternary_scales",
                     "ternary_input_norm", "attention.scale", "rope_halves"});
    check_layers(body);

    is_own          = true;
    has_rope_halves = keys.has("rope_halves") && keys.flag("rope_halves");
    if (keys.has("code_bits")) {
        code_bits = keys.count("code_bits");
        fv_require(code_bits > 0 && code_bits % 8 == 0 && code_bits <= GGML_FV_MAX_CODE_BITS,
                   format("code bits must be a multiple of 8 up to %d, not %u", GGML_FV_MAX_CODE_BITS, code_bits));
        codes.prior_step   = keys.finite("prior_step");
        codes.prior_offset = keys.finite("prior_offset");
        codes.row_scale    = keys.has("embedding_scale") ? keys.finite("embedding_scale") : 1;
    }
    has_ternary_body = keys.has("ternary_scales") || keys.has("ternary_input_norm");
    if (has_ternary_body) {
        const size_t wanted = body.count("block_count") * N_MATRICES;
        ternary_scales      = keys.floats("ternary_scales");
        norms_input         = keys.flag("ternary_input_norm");
        fv_require(ternary_scales.size() == wanted,
                   format("key ternary_scales must hold %zu f32 scales, seven a layer", wanted));
        fv_require(std::all_of(ternary_scales.begin(), ternary_scales.end(), is_positive),
                   "ternary scales must be finite and positive");
    }
}

void fv_weights::adjust_hparams(llama_model & model, const llama_model_loader & loader) const {
    if (!is_own) {
        return;
    }
    llama_hparams & hparams = model.hparams;
    check_body(hparams);
    hparams.n_ctx_train = std::max(hparams.n_ctx_train, 2u); // the tools warm up on two tokens
    if (const fv_keys keys(loader.metadata, "fv"); keys.has("attention.scale")) {
        hparams.f_attention_scale = keys.real("attention.scale");
        fv_require(is_positive(hparams.f_attention_scale), "the attention scale must be finite and positive");
    }
    if (has_rope_halves) {
        hparams.rope_type = LLAMA_ROPE_TYPE_NEOX;
    }
}

ggml_tensor * fv_weights::create_tensor(const llama_model_loader & loader, const LLM_TN_IMPL & name,
                                        std::initializer_list<int64_t> shape, int flags, const fv_tensor_maker & make) {
    const ggml_tensor * stored    = loader.get_tensor_meta(name.str().c_str());
    const bool          is_matrix = shape.size() == 2 && name.suffix && std::strcmp(name.suffix, "weight") == 0;
    const int           place     = int(std::find(MATRICES, MATRICES + N_MATRICES, name.tensor) - MATRICES);

    if (is_matrix && has_codes() && name.tensor == LLM_TENSOR_TOKEN_EMBD) {
        return create_codes(loader, name, shape.begin()[0], shape.begin()[1], make);
    }
    if (const fv_parts parts = {loader, name, make};
        is_matrix && is_table(name.tensor) && fv_is_frozen(loader.metadata) && parts.stored("residuals")) {
        return &frozen_tables.try_emplace(name.tensor, parts, shape.begin()[0], shape.begin()[1]).first->second.whole;
    }
    if (is_matrix && has_ternary_body && place < N_MATRICES) {
        return create_ternary(loader, name, shape.begin()[0], shape.begin()[1], place, make);
    }
    if (stored && stored->type >= GGML_TYPE_FV_CODE) {
        fv_require_type(loader, name, {GGML_TYPE_Q8_0});
    } else if (stored && is_own && shape.size() == 1) {
        fv_require_type(loader, name, {GGML_TYPE_F32});
    }
    return make(name, shape, flags, /*is_plain =*/false);
}

// An architecture asks again for a head that is tied to the embedding.
ggml_tensor * fv_weights::create_codes(const llama_model_loader & loader, const LLM_TN_IMPL & name, int64_t width,
                                       int64_t n_vocab, const fv_tensor_maker & make) {
    if (!codes.codes) {
        const fv_parts parts  = {loader, name, make};
        const int64_t  padded = GGML_PAD(n_vocab, GGML_FV_GROUP_TOKENS);

        codes.codes      = parts.create("codes", {code_bits, padded}, {GGML_TYPE_FV_CODE});
        codes.prior      = parts.create("prior", {padded}, {GGML_TYPE_I16, GGML_TYPE_F32});
        codes.input_map  = parts.create("input_map", {code_bits, width}, {GGML_TYPE_F16, GGML_TYPE_F32});
        codes.output_map = parts.create("output_map", {width, code_bits}, {GGML_TYPE_F16, GGML_TYPE_F32});
        fv_require(codes.prior->type == GGML_TYPE_I16 || (codes.prior_step == 1 && codes.prior_offset == 0),
                   "an f32 prior must have step 1 and offset 0");
        vocabulary = parts.whole(GGML_TYPE_FV_CODE, width, n_vocab, &codes);
    }
    return &vocabulary;
}

ggml_tensor * fv_weights::create_ternary(const llama_model_loader & loader, const LLM_TN_IMPL & name, int64_t n_cols,
                                         int64_t n_rows, int place, const fv_tensor_maker & make) {
    const fv_parts parts = {loader, name, make};

    ggml_tensor * padded = parts.create(
        "weight", {GGML_PAD(n_cols, ggml_blck_size(GGML_TYPE_FV_T2)), GGML_PAD(n_rows, GGML_FV_STRIP_ROWS)},
        {GGML_TYPE_FV_T2, GGML_TYPE_FV_T1});
    ternary_matrices.push_back({padded, n_cols, n_rows, ternary_scales.at(size_t(name.bid) * N_MATRICES + place)});
    return padded;
}

void fv_weights::add_rope_divisors(llama_model_base & model) const {
    const LLM_TN name(model.arch);

    std::optional<ggml_tensor *> divisors[2]; // of the full layers and of the windowed ones
    for (int il = 0; is_own && il < int(model.layers.size()); ++il) {
        ggml_tensor *& own      = model.layers[il].rope_freqs;
        const bool     windowed = model.hparams.is_swa(il);
        if (!own && !divisors[windowed]) {
            divisors[windowed] =
                model.create_tensor(name(LLM_TENSOR_ROPE_FREQS, windowed ? "windowed" : "weight", il),
                                    {model.hparams.n_rot(il) / 2}, llama_model_loader::TENSOR_NOT_REQUIRED);
        }
        own = own ? own : *divisors[windowed];
    }
}

void fv_weights::place_vocabularies(llama_model & model) {
    const auto place = [&](ggml_tensor & whole, const ggml_tensor * part) {
        whole.buffer = part->buffer;
        whole.data   = part->data;
        if (!model.get_tensor(whole.name)) {
            model.tensors_by_name.emplace_back(whole.name, &whole);
        }
    };
    if (has_codes()) {
        place(vocabulary, codes.codes);
    }
    for (auto & [role, frozen] : frozen_tables) {
        place(frozen.whole, frozen.mean_row());
    }
}

void fv_weights::finish(llama_model & model, llama_model_loader & loader, const std::string & path,
                        const char * index) {
    for (const ternary_matrix & each : ternary_matrices) {
        const ggml_fv_ternary params = {each.scale, norms_input};
        std::memcpy(each.tensor->op_params, &params, sizeof params);
        each.tensor->ne[0] = each.n_cols;
        each.tensor->ne[1] = each.n_rows;
    }
    place_vocabularies(model);
    for (auto & [role, frozen] : frozen_tables) {
        fv_require(frozen.table.has_codes() || &frozen.whole != fv_head_of(model), "the frozen head lacks its codes");
        if (!loader.no_alloc) {
            frozen.finish(fewest_rows);
        }
    }
    // An adapter has its queries and keys in upstream's order. It finds tensors by name, and so is refused.
    for (auto & [name, tensor] : model.tensors_by_name) {
        if (has_rope_halves &&
            (name.find("attn_q.") != std::string::npos || name.find("attn_k.") != std::string::npos)) {
            name += ".halves";
        }
    }
    // A template of the file's own stays.
    if (is_own) {
        model.gguf_kv.emplace("tokenizer.chat_template", fv_continuing_template(model.vocab.get_add_bos()));
    }
    model.code_index = fv_find_index(model, loader, path, index, search);
}
