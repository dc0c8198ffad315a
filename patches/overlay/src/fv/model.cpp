// Loads a model, refusing any file whose parts do not fit: the kernels check nothing.
#include "model.h"

#include "fv-families.h"
#include "keys.h"
#include "llama-fv-base-model.h"
#include "llama-impl.h"
#include "llama-model-loader.h"

#include <algorithm>

namespace {

bool is_positive(float value) {
    return std::isfinite(value) && value > 0;
}

const fv_family * find_family(const std::string & name) {
    const auto found = std::find_if(std::begin(FV_FAMILIES), std::end(FV_FAMILIES),
                                    [&](const fv_family * family) { return name == family->name; });
    fv_require(found != std::end(FV_FAMILIES),
               "this build does not know the family " + name + "; upgrade frozen-vocab and run `fv build`");
    return *found;
}

// Any other key asks for something that the graph would ignore.
std::set<std::string> known_keys(const llama_model_fv & model, bool has_window) {
    std::set<std::string> known = {"format_version", "vocab_size",          "context_length", "embedding_length",
                                   "block_count",    "feed_forward_length", "pooling_type"};
    known.insert({"attention.head_count", "attention.head_count_kv", "attention.key_length", "attention.value_length"});
    known.insert({"attention.layer_norm_rms_epsilon", "attention.scale"});
    known.insert({"rope.dimension_count", "rope.freq_base"});
    if (has_window) {
        known.insert({"attention.sliding_window", "attention.sliding_window_pattern", "rope.freq_base_swa"});
    }
    if (model.arch == LLM_ARCH_FROZEN_GEMMA3) {
        known.insert({"arm", "ternary_scales"});
    } else {
        known.insert({"family", "body", "vocabulary"});
    }
    if (model.arch == LLM_ARCH_FV && model.is_ternary) {
        known.insert({"ternary_input_norm", "ternary_scales"});
    }
    if (model.has_codes) {
        known.insert({"code_bits", "prior_step", "prior_offset"});
    }
    return known;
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
    fv_require(is_positive(hparams.f_attention_scale) && is_positive(hparams.f_norm_rms_eps) &&
                   is_positive(hparams.rope_freq_base_train) && is_positive(hparams.rope_freq_base_train_swa),
               "the attention scale, norm epsilon and RoPE bases must be finite and positive");
}

} // namespace

// These checks come before the general loader's, which abort.
void llama_model_fv::load_hparams(llama_model_loader & ml) {
    const fv_keys keys(ml.metadata, llm_arch_name(arch));

    const uint32_t version = keys.count("format_version");
    fv_require(version == FORMAT_VERSION,
               format("the file has format version %u and this build reads version %u; upgrade frozen-vocab and run "
                      "`fv build`",
                      version, FORMAT_VERSION));
    if (arch == LLM_ARCH_FROZEN_GEMMA3) {
        family     = find_family("gemma3");
        has_codes  = true;
        is_ternary = input_norm = keys.is_second("arm", "B", "C");
    } else {
        family     = find_family(keys.text("family"));
        has_codes  = keys.is_second("vocabulary", "learned", "codes");
        is_ternary = keys.is_second("body", "float", "ternary");
        input_norm = is_ternary && keys.flag("ternary_input_norm");
    }
    keys.allow_only(known_keys(*this, keys.has("attention.sliding_window")));
    const uint32_t n_layers = keys.count("block_count");
    fv_require(n_layers > 0 && n_layers <= LLAMA_MAX_LAYERS, format("there must be 1 to %d layers", LLAMA_MAX_LAYERS));
    llama_model_base::load_hparams(ml);
}

void llama_model_fv::load_arch_hparams(llama_model_loader & ml) {
    const fv_keys keys(ml.metadata, llm_arch_name(arch));

    ml.get_key(LLM_KV_ATTENTION_LAYERNORM_RMS_EPS, hparams.f_norm_rms_eps);
    ml.get_key(LLM_KV_ATTENTION_SCALE, hparams.f_attention_scale);
    fv_require(hparams.n_ctx_train > 0 && hparams.n_ctx_train <= MAX_CONTEXT,
               format("the context length must be 1 to %u", MAX_CONTEXT));
    hparams.n_ctx_train = std::max(hparams.n_ctx_train, 2u); // the tools warm up on two tokens
    if (ml.get_key(LLM_KV_ATTENTION_SLIDING_WINDOW, hparams.n_swa, false)) {
        fv_require(hparams.n_swa > 0 && hparams.n_swa <= MAX_CONTEXT,
                   format("the sliding window must be positive, and at most %u", MAX_CONTEXT));
        fv_require(keys.n_flags("attention.sliding_window_pattern") == hparams.n_layer(),
                   "key sliding_window_pattern must be booleans, with one entry a layer");
        hparams.swa_type = LLAMA_SWA_TYPE_STANDARD;
        load_swa_pattern(ml, 1);
        ml.get_key(LLM_KV_ROPE_FREQ_BASE_SWA, hparams.rope_freq_base_train_swa);
    }
    check_body(hparams);

    if (has_codes) {
        code_bits = keys.count("code_bits");
        fv_require(code_bits > 0 && code_bits % 8 == 0 && code_bits <= GGML_FV_MAX_CODE_BITS,
                   format("code bits must be a multiple of 8 up to %d, not %u", GGML_FV_MAX_CODE_BITS, code_bits));
        prior_step   = keys.finite("prior_step");
        prior_offset = keys.finite("prior_offset");
    }
    if (is_ternary) {
        const size_t wanted = hparams.n_layer() * N_MATRICES;
        ternary_scales      = keys.floats("ternary_scales");
        fv_require(ternary_scales.size() == wanted,
                   format("key ternary_scales must hold %zu f32 scales, seven a layer", wanted));
        fv_require(std::all_of(ternary_scales.begin(), ternary_scales.end(), is_positive),
                   "ternary scales must be finite and positive");
    }
}

void llama_model_fv::load_arch_tensors(llama_model_loader & loader) {
    using types = std::vector<ggml_type>;

    // Here the vocabulary is known. A template of the file's own stays.
    gguf_kv.emplace("tokenizer.chat_template", fv_continuing_template(vocab.get_add_bos()));

    const types floats = {GGML_TYPE_Q8_0, GGML_TYPE_Q4_0, GGML_TYPE_F16, GGML_TYPE_BF16, GGML_TYPE_F32};
    const auto exists = [&](const LLM_TN_IMPL & name) { return loader.get_tensor_meta(name.str().c_str()) != nullptr; };

    size_t     n_made = 0;
    const auto tensor = [&](const LLM_TN_IMPL & name, std::initializer_list<int64_t> shape, const types & allowed) {
        const ggml_tensor * stored = loader.get_tensor_meta(name.str().c_str());
        fv_require(stored, "tensor " + name.str() + " is missing");
        fv_require(std::count(allowed.begin(), allowed.end(), stored->type),
                   format("tensor %s has type %s, but a %s body needs one such as %s there", stored->name,
                          ggml_type_name(stored->type), is_ternary ? "ternary" : "float", ggml_type_name(allowed[0])));
        ++n_made;
        return create_tensor(name, shape, 0);
    };
    const auto norm_weight = [&](llm_tensor kind, int il, int64_t length) {
        return tensor(tn(kind, "weight", il), {length}, {GGML_TYPE_F32});
    };
    const auto linear = [&](llm_tensor kind, int il, int64_t cols, int64_t rows) {
        if (!is_ternary) {
            return tensor(tn(kind, "weight", il), {cols, rows}, floats);
        }
        return tensor(tn(kind, "weight", il),
                      {GGML_PAD(cols, ggml_blck_size(GGML_TYPE_FV_T2)), GGML_PAD(rows, GGML_FV_STRIP_ROWS)},
                      {GGML_TYPE_FV_T2, GGML_TYPE_FV_T1});
    };

    const int64_t width = hparams.n_embd, n_ff = hparams.n_ff(), head_size = hparams.n_embd_head_k();
    const int64_t q_size = head_size * hparams.n_head(), kv_size = hparams.n_embd_k_gqa();
    const int64_t n_vocab = vocab.n_tokens(), padded_vocab = GGML_PAD(n_vocab, GGML_FV_GROUP_TOKENS);
    const types   map_types = {GGML_TYPE_F16, GGML_TYPE_F32};

    if (has_codes) {
        codes      = tensor(tn(LLM_TENSOR_TOKEN_EMBD, "codes"), {code_bits, padded_vocab}, {GGML_TYPE_FV_CODE});
        prior      = tensor(tn(LLM_TENSOR_TOKEN_EMBD, "prior"), {padded_vocab}, {GGML_TYPE_I16, GGML_TYPE_F32});
        input_map  = tensor(tn(LLM_TENSOR_TOKEN_EMBD, "input_map"), {code_bits, width}, map_types);
        output_map = tensor(tn(LLM_TENSOR_TOKEN_EMBD, "output_map"), {width, code_bits}, map_types);
        fv_require(prior->type == GGML_TYPE_I16 || (prior_step == 1 && prior_offset == 0),
                   "an f32 prior must have step 1 and offset 0");
    } else {
        const auto embedding = tn(LLM_TENSOR_TOKEN_EMBD, "weight"), head = tn(LLM_TENSOR_OUTPUT, "weight");

        tok_embd = tensor(embedding, {width, n_vocab}, floats);
        output   = exists(head) ? tensor(head, {width, n_vocab}, floats)
                                : create_tensor(embedding, {width, n_vocab}, TENSOR_DUPLICATED);
    }

    output_norm = norm_weight(LLM_TENSOR_OUTPUT_NORM, -1, width);

    ggml_tensor * rope_divisors[2] = {}; // that the full and the windowed layers share
    for (int il = 0; il < int(hparams.n_layer()); ++il) {
        llama_layer & layer = layers[il];

        const bool windowed = hparams.is_swa(il);
        const auto divisors = tn(LLM_TENSOR_ROPE_FREQS, windowed ? "windowed" : "weight", il);
        if (!rope_divisors[windowed] && exists(divisors)) {
            rope_divisors[windowed] = tensor(divisors, {head_size / 2}, {GGML_TYPE_F32});
        }
        layer.rope_freqs = rope_divisors[windowed];

        layer.attn_norm = norm_weight(LLM_TENSOR_ATTN_NORM, il, width);
        layer.ffn_norm  = norm_weight(LLM_TENSOR_FFN_NORM, il, width);
        if (family->norms & FV_HEAD_NORMS) {
            layer.attn_q_norm = norm_weight(LLM_TENSOR_ATTN_Q_NORM, il, head_size);
            layer.attn_k_norm = norm_weight(LLM_TENSOR_ATTN_K_NORM, il, head_size);
        }
        if (family->norms & FV_INNER_NORMS) {
            layer.attn_sub_norm = norm_weight(LLM_TENSOR_ATTN_SUB_NORM, il, q_size);
            layer.ffn_sub_norm  = norm_weight(LLM_TENSOR_FFN_SUB_NORM, il, n_ff);
        }
        if (family->norms & FV_OUTPUT_NORMS) {
            layer.attn_post_norm = norm_weight(LLM_TENSOR_ATTN_POST_NORM, il, width);
            layer.ffn_post_norm  = norm_weight(LLM_TENSOR_FFN_POST_NORM, il, width);
        }

        layer.wq       = linear(LLM_TENSOR_ATTN_Q, il, width, q_size);
        layer.wk       = linear(LLM_TENSOR_ATTN_K, il, width, kv_size);
        layer.wv       = linear(LLM_TENSOR_ATTN_V, il, width, kv_size);
        layer.wo       = linear(LLM_TENSOR_ATTN_OUT, il, q_size, width);
        layer.ffn_gate = linear(LLM_TENSOR_FFN_GATE, il, width, n_ff);
        layer.ffn_up   = linear(LLM_TENSOR_FFN_UP, il, width, n_ff);
        layer.ffn_down = linear(LLM_TENSOR_FFN_DOWN, il, n_ff, width);
    }

    // The general loader would go on to accept `.scale` tensors, which this graph never applies.
    fv_require(n_made == loader.weights_map.size(),
               format("the file has %zu tensors, but its shape calls for %zu", loader.weights_map.size(), n_made));
}

std::unique_ptr<llm_graph_context> llama_model_fv::build_arch_graph(const llm_graph_params & graph_params) const {
    return fv_build_graph(*this, graph_params);
}
