"""A body's family and shape, read from a transformers 4 or 5 config."""

from dataclasses import dataclass
from typing import Any

from ..errors import FrozenVocabError
from ..formats.limits import MAX_CONTEXT, MAX_LAYERS, MAX_LENGTH, check_limit
from .families import FAMILIES
from .family import Family
from .quantization import read_quantization
from .settings import Settings
from .shape import BodyShape

# What a saved model with frozen codes calls itself, so that transformers cannot take it for its family.
OUR_MODEL_TYPE = "frozen_vocab"

OTHER_FAMILIES = "Other models are run as GGUFs, which fv-convert makes from a folder with a config.json."

_MUST_BE_OFF = (
    "attention_bias",
    "mlp_bias",
    "attn_logit_softcapping",
    "final_logit_softcapping",
    "use_bidirectional_attention",
    "rope_interleaved",
)
# A multimodal model's text_config inherits nothing else.
_OF_THE_WHOLE_MODEL = ("tie_word_embeddings", "eos_token_id", "quantization_config")


@dataclass(frozen=True, kw_only=True)
class BodyConfig(BodyShape):
    family: Family

    def body_shapes(self) -> dict[str, tuple[int, ...]]:
        """Every tensor of the body but its embedding, under transformers' names."""
        norms = {name: (getattr(self, length),) for name, (_, length) in self.family.norms.items()}
        shapes: dict[str, tuple[int, ...]] = {**norms, **self.matrix_shapes()}
        layers = {f"layers.{n}.{name}.weight": shape for n in range(self.layers) for name, shape in shapes.items()}
        return layers | {"norm.weight": (self.width,)}

    def to_json(self) -> dict[str, Any]:
        """As transformers 5 writes it."""
        return {
            "model_type": self.family.model_types[0],
            "hidden_size": self.width,
            "intermediate_size": self.feed_forward,
            "num_hidden_layers": self.layers,
            "num_attention_heads": self.heads,
            "num_key_value_heads": self.kv_heads,
            "head_dim": self.head_size,
            "max_position_embeddings": self.context,
            "rms_norm_eps": self.norm_eps,
            "tie_word_embeddings": self.tied,
            "eos_token_id": list(self.eos_ids) or None,
            **self.family.attention_json(self),
            **({"quantization_config": self.quantization.to_json()} if self.quantization else {}),
        }


def describes_body(content: dict[str, Any]) -> bool:
    """A config.json may hold only a training run's settings."""
    return any(key in content for key in ("hidden_size", "model_type", "text_config"))


def family_titles() -> str:
    *others, last = (family.title for family in FAMILIES.values())
    return f"{', '.join(others)} or {last}"


def _model_type(content: dict[str, Any]) -> str:
    own = _text_config(content)
    return str(own.get("body_model_type") or own.get("model_type") or "gemma3_text")  # the paper's


def is_own_family(content: dict[str, Any]) -> bool:
    """A model that wraps one of our families in a vision model of its own is not."""
    kinds = {kind for family in FAMILIES.values() for kind in family.model_types}
    return _model_type(content) in kinds and str(content.get("model_type")) in (*kinds, OUR_MODEL_TYPE, "None")


def family_of(content: dict[str, Any], where: object) -> Family:
    model_type = _model_type(content)
    family = next((family for family in FAMILIES.values() if model_type in family.model_types), None)
    if family is None:
        raise FrozenVocabError(
            f"{where}: model_type {model_type} is not supported; the body must be {family_titles()}. {OTHER_FAMILIES}"
        )
    return family


def _text_config(content: dict[str, Any]) -> dict[str, Any]:
    if not isinstance(nested := content.get("text_config"), dict):
        return content
    outer = {key: content[key] for key in _OF_THE_WHOLE_MODEL if content.get(key) is not None}
    return {"model_type": content.get("model_type")} | nested | outer


def parse_config(content: dict[str, Any], where: object) -> BodyConfig:
    content, family = _text_config(content), family_of(content, where)
    settings = Settings(content, where, family.defaults)
    _check_options(settings, family)

    width, heads = settings.count("hidden_size", MAX_LENGTH), settings.count("num_attention_heads", MAX_LENGTH)
    # transformers reads an explicit null as one for each head, whatever the family's default.
    no_groups = content.get("num_key_value_heads", 0) is None
    kv_heads = heads if no_groups else settings.count("num_key_value_heads", MAX_LENGTH, heads)
    head_size = settings.count("head_dim", MAX_LENGTH, width // heads)
    check_limit(where, "num_attention_heads x head_dim", heads * head_size, MAX_LENGTH)
    if heads % kv_heads or head_size % 2:
        settings.refuse("num_attention_heads must be a multiple of num_key_value_heads, and head_dim must be even")
    context = settings.count("max_position_embeddings", MAX_CONTEXT)
    return BodyConfig(
        family=family,
        width=width,
        feed_forward=settings.count("intermediate_size", MAX_LENGTH),
        heads=heads,
        kv_heads=kv_heads,
        head_size=head_size,
        context=context,
        norm_eps=settings.positive("rms_norm_eps", 1e-6),
        tied=bool(settings.get("tie_word_embeddings")),
        eos_ids=end_ids(content),
        quantization=read_quantization(settings),
        **family.read_attention(settings, settings.count("num_hidden_layers", MAX_LAYERS), head_size, context),
    )


def end_ids(content: dict[str, Any]) -> tuple[int, ...]:
    """Of a model's config, or of its generation config."""
    given = content.get("eos_token_id")
    return tuple(i for i in (given if isinstance(given, list) else [given]) if isinstance(i, int))


def _check_options(settings: Settings, family: Family) -> None:
    for key in _MUST_BE_OFF:
        if settings.get(key):
            settings.unsupported(key)
    if settings.get("is_causal") is False:
        settings.unsupported("is_causal")
    settings.require(family.activation_key, *family.activations)
    settings.require("partial_rotary_factor", 1)
