"""Llama, and the models that share its layers, such as SmolLM2 and Falcon-E."""

from ...formats.types import Array
from ..family import Family
from ..shape import BodyShape


class Llama(Family):
    name, title = "llama", "Llama"
    model_types = ("llama",)
    defaults = {
        "hidden_size": 4096,
        "intermediate_size": 11_008,
        "num_hidden_layers": 32,
        "num_attention_heads": 32,
        "max_position_embeddings": 2048,
        "rope_theta": 1e4,
    }
    activations = ("silu", "swish")
    norms = {"input_layernorm": ("attn_norm", "width"), "post_attention_layernorm": ("ffn_norm", "width")}
    stock_rope_types = ("linear", "llama3")

    def for_gguf(self, name: str, rows: Array, shape: BodyShape) -> Array:
        """Stock's RoPE rotates neighbouring rows, and transformers' the two halves of a head."""
        if not name.endswith(("attn_q.weight", "attn_k.weight")):
            return rows
        return rows.reshape(-1, 2, shape.head_size // 2, rows.shape[1]).swapaxes(1, 2).reshape(rows.shape)


FAMILY = Llama()
