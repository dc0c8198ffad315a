"""Gemma 3: norms around both branches and on queries and keys, and windowed layers with a RoPE of their own."""

import math
from typing import Any

from ...formats.limits import MAX_CONTEXT
from ...formats.types import Array
from ...progress import log
from ..family import Family
from ..rope import read_rope, rope_json
from ..settings import Settings
from ..shape import BodyShape

FULL, SLIDING = LAYER_TYPES = ("full_attention", "sliding_attention")


class Gemma3(Family):
    name, title = "gemma3", "Gemma 3"
    model_types = ("gemma3_text", "gemma3")
    defaults = {
        "hidden_size": 2304,
        "intermediate_size": 9216,
        "num_hidden_layers": 26,
        "num_attention_heads": 8,
        "num_key_value_heads": 4,
        "head_dim": 256,
        "max_position_embeddings": 131_072,
        "tie_word_embeddings": True,
    }
    activations = ("gelu_pytorch_tanh", "gelu_new")
    activation_key = "hidden_activation"
    norms = {
        "input_layernorm": ("attn_norm", "width"),
        "post_attention_layernorm": ("post_attention_norm", "width"),
        "pre_feedforward_layernorm": ("ffn_norm", "width"),
        "post_feedforward_layernorm": ("post_ffw_norm", "width"),
        "self_attn.q_norm": ("attn_q_norm", "head_size"),
        "self_attn.k_norm": ("attn_k_norm", "head_size"),
    }
    norm_weight_offset = 1.0
    scales_embedding = True
    vision_prefixes = ("vision_tower.", "multi_modal_projector.")
    stock_rope_types = ("linear",)

    def read_attention(self, settings: Settings, layers: int, head_size: int, context: int) -> dict[str, Any]:
        ropes, old = settings.section("rope_parameters"), settings.section("rope_scaling")
        # The old key reaches only the full layers, over a type that transformers has already filled in.
        full = ropes.section(FULL) if ropes.values else Settings({"rope_type": "default"}, ropes.where)
        full = Settings(old.values, old.where, full.values) if old.values else full
        unread = [f"rope_parameters.{key}" for key in ropes.values if key not in LAYER_TYPES]
        unread += [f"rope_scaling.{key}" for key in old.values if key in LAYER_TYPES]
        if unread:
            log.warning("%s: ignoring %s, as transformers does for Gemma 3.", settings.where, ", ".join(unread))
        base, scaling = read_rope(full, settings.positive("rope_theta", 1e6), context)
        local = read_rope(ropes.section(SLIDING), settings.positive("rope_local_base_freq", 1e4), context)
        return {
            "windowed": _windowed(settings, layers),
            "window": settings.count("sliding_window", MAX_CONTEXT, 4096),
            "query_scalar": settings.positive("query_pre_attn_scalar", 256),
            "rope_base": base,
            "rope_scaling": scaling,
            "local_rope_base": local[0],
            "local_rope_scaling": local[1],
        }

    def attention_json(self, shape: BodyShape) -> dict[str, Any]:
        return {
            "query_pre_attn_scalar": int(shape.query_scalar) if shape.query_scalar % 1 == 0 else shape.query_scalar,
            "sliding_window": shape.window,
            "layer_types": [LAYER_TYPES[windowed] for windowed in shape.windowed],
            "rope_parameters": {
                FULL: rope_json(shape.rope_base, shape.rope_scaling),
                SLIDING: rope_json(shape.local_rope_base, shape.local_rope_scaling),
            },
        }

    def for_gguf(self, name: str, rows: Array, shape: BodyShape) -> Array:
        """Stock fixes the attention scale, so any other goes into the query norm's weight."""
        assumed = shape.width // shape.heads if shape.layers == 62 else shape.head_size
        return rows * math.sqrt(assumed / shape.query_scalar) if name.endswith("attn_q_norm.weight") else rows


def _windowed(settings: Settings, layers: int) -> tuple[bool, ...]:
    kinds = settings.get("layer_types")
    if kinds is None:
        period = settings.count("sliding_window_pattern", MAX_CONTEXT, 6)
        return tuple((layer + 1) % period != 0 for layer in range(layers))
    if not isinstance(kinds, list) or len(kinds) != layers or any(kind not in LAYER_TYPES for kind in kinds):
        settings.refuse(f"layer_types must name {FULL} or {SLIDING} for each of the {layers} layers")
    return tuple(kind == SLIDING for kind in kinds)


FAMILY = Gemma3()
