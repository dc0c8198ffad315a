"""A body's shape, read from a transformers 4 or 5 config."""

import math
from dataclasses import dataclass
from typing import Any, NoReturn

from ..errors import FrozenVocabError
from ..formats.limits import MAX_CONTEXT, MAX_LAYERS, MAX_LENGTH, check_limit

_FAMILIES = {"gemma3_text": "gemma3", "gemma3": "gemma3", "llama": "llama"}
_ACTIVATIONS = {"gemma3": ("gelu_pytorch_tanh", "gelu_new"), "llama": ("silu", "swish")}
_LAYER_TYPES = ("full_attention", "sliding_attention")
# What transformers assumes for a key that a config leaves out.
_DEFAULTS: dict[str, dict[str, Any]] = {
    "gemma3": {
        "num_attention_heads": 8,
        "num_key_value_heads": 4,
        "head_dim": 256,
        "query_pre_attn_scalar": 256,
        "max_position_embeddings": 131_072,
        "sliding_window": 4096,
        "rope_theta": 1e6,
        "rope_local_base_freq": 1e4,
        "tie_word_embeddings": True,
    },
    "llama": {"num_attention_heads": 32, "max_position_embeddings": 2048, "rope_theta": 1e4},
}
_MUST_BE_OFF = (
    "attention_bias",
    "mlp_bias",
    "attn_logit_softcapping",
    "final_logit_softcapping",
    "use_bidirectional_attention",
    "rope_interleaved",
    "quantization_config",
)


@dataclass(frozen=True)
class BodyConfig:
    family: str
    width: int
    feed_forward: int
    heads: int
    kv_heads: int
    head_size: int
    windowed: tuple[bool, ...]  # for each layer
    window: int
    context: int
    query_scalar: float
    rope_base: float = 1e6
    local_rope_base: float = 1e4
    norm_eps: float = 1e-6
    tied: bool = True
    eos_ids: tuple[int, ...] = ()

    @property
    def layers(self) -> int:
        return len(self.windowed)

    def matrix_shapes(self) -> dict[str, tuple[int, int]]:
        q_size, kv_size = self.heads * self.head_size, self.kv_heads * self.head_size
        return {
            "self_attn.q_proj": (q_size, self.width),
            "self_attn.k_proj": (kv_size, self.width),
            "self_attn.v_proj": (kv_size, self.width),
            "self_attn.o_proj": (self.width, q_size),
            "mlp.gate_proj": (self.feed_forward, self.width),
            "mlp.up_proj": (self.feed_forward, self.width),
            "mlp.down_proj": (self.width, self.feed_forward),
        }

    def matrix_names(self) -> list[str]:
        return [f"layers.{layer}.{name}.weight" for layer in range(self.layers) for name in self.matrix_shapes()]

    def body_shapes(self) -> dict[str, tuple[int, ...]]:
        """Every tensor of the body but its embedding, under transformers' names."""
        shapes: dict[str, tuple[int, ...]] = {
            "input_layernorm": (self.width,),
            "post_attention_layernorm": (self.width,),
        }
        if self.family == "gemma3":
            shapes |= dict.fromkeys(("pre_feedforward_layernorm", "post_feedforward_layernorm"), (self.width,))
            shapes |= dict.fromkeys(("self_attn.q_norm", "self_attn.k_norm"), (self.head_size,))
        shapes |= self.matrix_shapes()
        layers = {f"layers.{n}.{name}.weight": shape for n in range(self.layers) for name, shape in shapes.items()}
        return layers | {"norm.weight": (self.width,)}

    def to_json(self) -> dict[str, Any]:
        """As transformers 5 writes it."""
        full, local = ({"rope_type": "default", "rope_theta": base} for base in (self.rope_base, self.local_rope_base))
        shared = {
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
        }
        if self.family == "llama":
            return {"model_type": "llama", **shared, "rope_parameters": full}
        return {
            "model_type": "gemma3_text",
            **shared,
            "query_pre_attn_scalar": int(self.query_scalar) if self.query_scalar % 1 == 0 else self.query_scalar,
            "sliding_window": self.window,
            "layer_types": [_LAYER_TYPES[windowed] for windowed in self.windowed],
            "rope_parameters": dict(zip(_LAYER_TYPES, (full, local), strict=True)),
        }


# With its trained context: Gemma's 32,768 would cost 116 MB of cache.
PAPER = BodyConfig(
    family="gemma3",
    width=640,
    feed_forward=2048,
    heads=4,
    kv_heads=1,
    head_size=256,
    windowed=(True, True, True, True, True, False) * 3,
    window=512,
    context=1024,
    query_scalar=256,
    eos_ids=(1,),
)
PAPER_VOCABULARY = 262_144
PAPER_BITS = 512
PAPER_TOKENIZER = "hf://google/gemma-3-270m"


def describes_body(content: dict[str, Any]) -> bool:
    """A config.json may hold only a training run's settings."""
    return any(key in content for key in ("hidden_size", "model_type", "text_config"))


def parse_config(content: dict[str, Any], where: object) -> BodyConfig:
    nested = content.get("text_config")
    return _Parser(content | (nested if isinstance(nested, dict) else {}), where).parse()


class _Parser:
    def __init__(self, content: dict[str, Any], where: object) -> None:
        self.where = where
        model_type = str(content.get("model_type", "gemma3_text"))
        if model_type not in _FAMILIES:
            self.refuse(f"model_type {model_type} is not supported; the body must be Gemma 3 or Llama")
        self.family = _FAMILIES[model_type]
        self.values = _DEFAULTS[self.family] | {key: value for key, value in content.items() if value is not None}

    def refuse(self, problem: str) -> NoReturn:
        raise FrozenVocabError(f"{self.where}: {problem}.")

    def positive(self, key: str, value: object) -> float:
        if isinstance(value, bool) or not isinstance(value, int | float) or not 1e-30 < value < 1e30:
            self.refuse(f"{key} is missing" if value is None else f"{key} must be a positive number, not {value!r}")
        return value

    def count(self, key: str, limit: int, default: object = None) -> int:
        value = self.positive(key, self.values.get(key, default))
        if value != math.floor(value):
            self.refuse(f"{key} must be a whole number, not {value}")
        check_limit(self.where, key, int(value), limit)
        return int(value)

    def parse(self) -> BodyConfig:
        self.check_options()
        width, heads = self.count("hidden_size", MAX_LENGTH), self.count("num_attention_heads", MAX_LENGTH)
        kv_heads = self.count("num_key_value_heads", MAX_LENGTH, heads)
        head_size = self.count("head_dim", MAX_LENGTH, width // heads)
        check_limit(self.where, "num_attention_heads x head_dim", heads * head_size, MAX_LENGTH)
        if heads % kv_heads or head_size % 2:
            self.refuse("num_attention_heads must be a multiple of num_key_value_heads, and head_dim must be even")
        gemma = self.family == "gemma3"
        eos = self.values.get("eos_token_id", [])
        return BodyConfig(
            family=self.family,
            width=width,
            feed_forward=self.count("intermediate_size", MAX_LENGTH),
            heads=heads,
            kv_heads=kv_heads,
            head_size=head_size,
            windowed=self.windowed(self.count("num_hidden_layers", MAX_LAYERS)),
            window=self.count("sliding_window", MAX_CONTEXT) if gemma else 0,
            context=self.count("max_position_embeddings", MAX_CONTEXT),
            query_scalar=self.positive("query_pre_attn_scalar", self.values["query_pre_attn_scalar"])
            if gemma
            else head_size,
            rope_base=self.rope_base("full_attention", "rope_theta"),
            local_rope_base=self.rope_base("sliding_attention", "rope_local_base_freq") if gemma else 0,
            norm_eps=self.positive("rms_norm_eps", self.values.get("rms_norm_eps", 1e-6)),
            tied=bool(self.values.get("tie_word_embeddings")),
            eos_ids=tuple(i for i in (eos if isinstance(eos, list) else [eos]) if isinstance(i, int)),
        )

    def unsupported(self, key: str, value: object) -> NoReturn:
        self.refuse(f"{key} = {value!r} is not supported, and ignoring it would give a different model")

    def check_options(self) -> None:
        for key in _MUST_BE_OFF:
            if self.values.get(key):
                self.unsupported(key, self.values[key])
        key = "hidden_activation" if self.family == "gemma3" else "hidden_act"
        activation = self.values.get(key, self.values.get("hidden_act"))
        if activation is not None and activation not in _ACTIVATIONS[self.family]:
            self.unsupported(key, activation)
        if self.values.get("partial_rotary_factor", 1) != 1:
            self.unsupported("partial_rotary_factor", self.values["partial_rotary_factor"])

    def windowed(self, layers: int) -> tuple[bool, ...]:
        if self.family == "llama":
            return (False,) * layers
        kinds = self.values.get("layer_types")
        if kinds is None:
            period = self.count("sliding_window_pattern", MAX_CONTEXT, self.values.get("_sliding_window_pattern", 6))
            return tuple((layer + 1) % period != 0 for layer in range(layers))
        if not isinstance(kinds, list) or len(kinds) != layers or any(kind not in _LAYER_TYPES for kind in kinds):
            self.refuse(f"layer_types must name {' or '.join(_LAYER_TYPES)} for each of the {layers} layers")
        return tuple(kind == "sliding_attention" for kind in kinds)

    def rope_base(self, layer_type: str, old_key: str) -> float:
        base = self.values[old_key]
        for key in ("rope_scaling", "rope_parameters"):
            options = self.values.get(key, {})
            if isinstance(options, dict) and options.keys() & set(_LAYER_TYPES):
                options = options.get(layer_type) or {}
            elif isinstance(options, dict) and layer_type == "sliding_attention":
                continue
            if (
                not isinstance(options, dict)
                or options.get("rope_type", options.get("type", "default")) != "default"
                or options.get("partial_rotary_factor", 1) != 1
            ):
                self.unsupported(f"RoPE scaling: {key}", options)
            base = options.get("rope_theta", base)
        return self.positive(old_key, base)
