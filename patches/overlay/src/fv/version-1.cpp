#include "keys.h"
#include "own-models.h"

#include <map>

namespace {

constexpr gguf_type COUNT = GGUF_TYPE_UINT32, REAL = GGUF_TYPE_FLOAT32;

// Those that mean the same under the family's name, or under "fv".
const std::map<std::string, gguf_type> FAMILY_KEYS = {
    {"vocab_size", COUNT},
    {"context_length", COUNT},
    {"embedding_length", COUNT},
    {"block_count", COUNT},
    {"feed_forward_length", COUNT},
    {"pooling_type", COUNT},
    {"attention.head_count", COUNT},
    {"attention.head_count_kv", COUNT},
    {"attention.key_length", COUNT},
    {"attention.value_length", COUNT},
    {"attention.layer_norm_rms_epsilon", REAL},
    {"rope.dimension_count", COUNT},
    {"rope.freq_base", REAL},
    {"attention.sliding_window", COUNT},
    {"rope.freq_base_swa", REAL},
};
const std::map<std::string, gguf_type> OUR_KEYS = {
    {"code_bits", COUNT}, {"prior_step", REAL}, {"prior_offset", REAL}, {"attention.scale", REAL}};

struct design {
    std::string family     = "gemma3";
    bool        has_codes  = true;
    bool        is_ternary = false;
    bool        input_norm = false;
};

design design_of(const fv_keys & old, bool is_papers) {
    if (is_papers) {
        const bool is_c = old.is_second("arm", "B", "C");
        return {"gemma3", true, is_c, is_c};
    }
    const std::string family = old.text("family");
    fv_require(std::set<std::string>{"gemma3", "llama", "qwen3", "bitnet"}.count(family),
               "this build does not know the family " + family);
    const bool is_ternary = old.is_second("body", "float", "ternary");
    return {family, old.is_second("vocabulary", "learned", "codes"), is_ternary,
            is_ternary && old.flag("ternary_input_norm")};
}

// Any other key asks for something that version 1 ignored, and upstream's graph might not.
void check_keys(const fv_keys & old, const design & model, bool is_papers) {
    std::set<std::string> known = {"format_version", "attention.scale"};
    for (const auto & entry : FAMILY_KEYS) {
        known.insert(entry.first);
    }
    if (old.has("attention.sliding_window")) {
        known.insert("attention.sliding_window_pattern");
    }
    if (is_papers) {
        known.insert({"arm", "ternary_scales"});
    } else {
        known.insert({"family", "body", "vocabulary"});
    }
    if (!is_papers && model.is_ternary) {
        known.insert({"ternary_input_norm", "ternary_scales"});
    }
    if (model.has_codes) {
        known.insert({"code_bits", "prior_step", "prior_offset"});
        old.count("code_bits");
    }
    old.allow_only(known);
}

void copy_keys(gguf_context * file, const fv_keys & old, const std::map<std::string, gguf_type> & keys,
               const std::string & prefix) {
    for (const auto & [name, type] : keys) {
        if (old.has(name.c_str()) && type == COUNT) {
            gguf_set_val_u32(file, (prefix + name).c_str(), old.count(name.c_str()));
        } else if (old.has(name.c_str())) {
            gguf_set_val_f32(file, (prefix + name).c_str(), old.real(name.c_str()));
        }
    }
}

// What version 1 left to the code of its family.
void add_implied_keys(gguf_context * file, const fv_keys & old, const design & model) {
    if (model.family == "gemma3" && model.has_codes) {
        gguf_set_val_f32(file, "fv.embedding_scale", float(1 / std::sqrt(double(old.count("embedding_length")))));
    } else if (model.family == "llama") {
        gguf_set_val_bool(file, "fv.rope_halves", true);
    } else if (model.family == "bitnet") {
        gguf_set_val_str(file, "bitnet.hidden_activation", "relu2");
    }
}

} // namespace

void fv_upgrade_keys(gguf_context * file) {
    const int64_t     id = gguf_find_key(file, "general.architecture");
    const std::string name =
        id >= 0 && gguf_get_kv_type(file, id) == GGUF_TYPE_STRING ? gguf_get_val_str(file, id) : "";
    if (name != "frozen-gemma3" && name != "fv-model") {
        return;
    }
    const fv_keys old(file, name);
    old.require_version("format_version", 1);
    const design model = design_of(old, name == "frozen-gemma3");
    check_keys(old, model, name == "frozen-gemma3");

    gguf_set_val_str(file, "general.architecture", model.family.c_str());
    gguf_set_val_u32(file, "fv.format_version", FV_FORMAT_VERSION);
    copy_keys(file, old, FAMILY_KEYS, model.family + ".");
    copy_keys(file, old, OUR_KEYS, "fv.");
    add_implied_keys(file, old, model);
    if (old.has("attention.sliding_window")) {
        const std::vector<int8_t> windowed = old.flags("attention.sliding_window_pattern");
        gguf_set_arr_data(file, (model.family + ".attention.sliding_window_pattern").c_str(), GGUF_TYPE_BOOL,
                          windowed.data(), windowed.size());
    }
    if (model.is_ternary) {
        const std::vector<float> scales = old.floats("ternary_scales");
        gguf_set_arr_data(file, "fv.ternary_scales", GGUF_TYPE_FLOAT32, scales.data(), scales.size());
        gguf_set_val_bool(file, "fv.ternary_input_norm", model.input_norm);
    }
    for (const std::string & key : old.names()) {
        gguf_remove_key(file, (name + "." + key).c_str());
    }
}
