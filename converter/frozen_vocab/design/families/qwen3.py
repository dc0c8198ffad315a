"""Qwen3's dense models: Llama's layers, with a norm on each query and key."""

from typing import Any

from ..family import Family
from ..settings import Settings


class Qwen3(Family):
    name, title = "qwen3", "Qwen3"
    model_types = ("qwen3",)
    defaults = {
        "hidden_size": 4096,
        "intermediate_size": 22_016,
        "num_hidden_layers": 32,
        "num_attention_heads": 32,
        "num_key_value_heads": 32,
        "head_dim": 128,
        "max_position_embeddings": 32_768,
        "rope_theta": 1e4,
    }
    activations = ("silu", "swish")
    norms = {
        "input_layernorm": ("attn_norm", "width"),
        "post_attention_layernorm": ("ffn_norm", "width"),
        "self_attn.q_norm": ("attn_q_norm", "head_size"),
        "self_attn.k_norm": ("attn_k_norm", "head_size"),
    }
    stock_rope_types = ("linear",)

    def read_attention(self, settings: Settings, layers: int, head_size: int, context: int) -> dict[str, Any]:
        if settings.get("use_sliding_window"):  # no published one does
            settings.unsupported("use_sliding_window")
        return super().read_attention(settings, layers, head_size, context)


FAMILY = Qwen3()
