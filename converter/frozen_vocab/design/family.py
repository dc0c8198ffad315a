"""What a family of models says about itself. The defaults are those of a plain decoder, as Llama is."""

from collections.abc import Mapping
from typing import Any

from ..formats.types import Array
from .rope import read_rope, rope_json
from .settings import Settings
from .shape import BodyShape


class Family:
    name: str  # of its file here, and of its architecture in llama.cpp
    title: str
    model_types: tuple[str, ...]  # the first is what we save
    defaults: Mapping[str, Any]  # what transformers assumes for a key that a config leaves out
    activations: tuple[str, ...]
    activation_key = "hidden_act"

    # A layer's norms. transformers' name gives the GGUF's, and the BodyShape attribute that is its length.
    norms: Mapping[str, tuple[str, str]]
    norm_weight_offset = 0.0  # transformers adds it to a stored norm weight
    scales_embedding = False  # by the square root of the width
    vision_prefixes: tuple[str, ...] = ()

    gguf_activation: str | None = None  # if it is not the one that stock llama.cpp gives the architecture
    stock_rope_types: tuple[str, ...] = ()  # the scaling that stock applies

    def read_attention(self, settings: Settings, layers: int, head_size: int, context: int) -> dict[str, Any]:
        """The fields of a BodyShape that describe attention."""
        options = settings.section("rope_scaling" if settings.get("rope_scaling") else "rope_parameters")
        if trained := settings.get("original_max_position_embeddings"):
            options.values["original_max_position_embeddings"] = trained
        base, scaling = read_rope(options, settings.positive("rope_theta"), context)
        no_window = {"windowed": (False,) * layers, "window": 0, "local_rope_base": 0}
        return {"query_scalar": head_size, "rope_base": base, "rope_scaling": scaling, **no_window}

    def attention_json(self, shape: BodyShape) -> dict[str, Any]:
        return {"rope_parameters": rope_json(shape.rope_base, shape.rope_scaling)}

    def for_gguf(self, name: str, rows: Array, shape: BodyShape) -> Array:
        """Adapts part of a tensor, under its GGUF name, to llama.cpp's architecture. Heads are never split."""
        return rows
