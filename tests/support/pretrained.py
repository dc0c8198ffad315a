"""Seeded checkpoints that transformers writes and runs itself. Nothing here uses our code."""

import json

import torch
from safetensors.torch import save_file
from transformers import AutoConfig, AutoModelForCausalLM
from transformers.integrations.bitnet import pack_weights

from .tiny import TOKENS, byte_level_json

SIZES = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 4}
SIZES |= {"num_key_value_heads": 2, "max_position_embeddings": 256, "vocab_size": TOKENS}
SIZES |= {"bos_token_id": None, "eos_token_id": 0, "pad_token_id": None}
GEMMA = {"head_dim": 16, "sliding_window": 8, "layer_types": ["sliding_attention", "full_attention"]}
GEMMA |= {"query_pre_attn_scalar": 24}

# The ways to save a ternary model, as its quantization_config gives them.
FORMS = {
    "dividing": {"linear_class": "bitlinear"},
    "multiplying": {"linear_class": "autobitlinear"},
    "master": {"linear_class": "autobitlinear", "quantization_mode": "online"},
}


def seed_weights(model):
    """Logits have a standard deviation of about 3, and gains are far from 1, so that a dropped norm shows."""
    generator = torch.Generator().manual_seed(0)
    for name, weight in model.requires_grad_(False).named_parameters():
        noise = torch.randn(weight.shape, generator=generator)
        if weight.ndim == 1:
            weight.copy_((0.25 * noise).exp() - int("gemma" in model.config.model_type))
        else:
            weight.copy_(noise * weight.shape[1] ** -0.5 * (2.8 if "embed" in name or "lm_head" in name else 1))
    return model


def in_form(tensors, form):
    for name in [name for name in tensors if name.endswith("_proj.weight") and form != "master"]:
        scale = tensors[name].abs().mean()
        tensors[name] = pack_weights((tensors[name] / scale).round().clamp(-1, 1).to(torch.int8))
        tensors[f"{name}_scale"] = (1 / scale if form == "dividing" else scale).reshape(1)
    return tensors


def write_pretrained(folder, model_type, form=None, change=dict, **settings):
    """`change` may edit the tensors before they are saved."""
    config = AutoConfig.for_model(model_type, **SIZES | (GEMMA if "gemma" in model_type else {}) | settings)
    tensors = seed_weights(AutoModelForCausalLM.from_config(config)).state_dict()
    if config.tie_word_embeddings:
        del tensors["lm_head.weight"]
    quantization = {"quantization_config": {"quant_method": "bitnet"} | FORMS[form]} if form else {}
    folder.mkdir(parents=True, exist_ok=True)
    save_file(change(in_form(tensors, form) if form else tensors), folder / "model.safetensors", {"format": "pt"})
    (folder / "config.json").write_text(json.dumps(json.loads(config.to_json_string()) | quantization))
    (folder / "tokenizer.json").write_text(byte_level_json(), "utf-8")
    return folder


@torch.no_grad()
def transformers_logits(folder, tokens):
    with torch.compiler.set_stance("force_eager"):
        model, report = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32, output_loading_info=True)
        assert not any(report.values())
        return model(torch.tensor(tokens)[None]).logits[0].numpy()
