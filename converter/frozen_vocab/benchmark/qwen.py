"""Seeded GGUFs with the layers of Qwen3 and Qwen3.5, which the Bonsai models share. They measure speed, not quality."""

import functools
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from gguf import GGUFWriter

from ..export.tensors import Planned
from ..export.tokenizer_keys import add_vocabulary
from ..export.write import write_plan
from ..formats.ggml_types import F32
from ..formats.low_bit_types import Q1_0
from ..formats.tensor_type import TensorType
from ..formats.types import Array
from ..runtime.ggml import Ggml
from .seeded import seeded_vocabulary

_EMBEDDING = "token_embd.weight"
_SCALE_COLUMNS = 128  # that share a scale in a Bonsai model
_PIECE_COLUMNS = 256  # the largest block of any type
_PIECES = 4096  # a matrix is drawn from so many, since packing two billion weights would take minutes
_ATTENTION_EVERY, _TAPS = 4, 4


@dataclass(frozen=True)
class QwenShape:
    layers: int
    width: int
    feed_forward: int
    heads: int
    kv_heads: int
    head_size: int
    tokens: int
    delta_heads: int = 0  # with any, three layers in four are DeltaNet layers, as in Qwen3.5
    delta_size: int = 128
    hadamard_size: int = 0  # of the rotation that Ternary Bonsai 2 folds into its weights
    experts: int = 0  # feed_forward is then each one's
    used_experts: int = 2
    delta_key_heads: int = 0  # if they are fewer than the others
    is_tied: bool = True
    has_multi_token_head: bool = False  # Qwen3.5's, which is one more layer

    @property
    def architecture(self) -> str:
        return ("qwen35" if self.delta_heads else "qwen3") + ("moe" if self.experts else "")

    @property
    def blocks(self) -> int:
        return self.layers + self.has_multi_token_head

    @property
    def convolved(self) -> int:
        return (self.delta_heads + 2 * (self.delta_key_heads or self.delta_heads)) * self.delta_size

    @property
    def has_shared_expert(self) -> bool:
        return self.experts > 0 and self.delta_heads > 0

    def is_delta_net(self, layer: int) -> bool:
        return self.delta_heads > 0 and layer < self.layers and (layer + 1) % _ATTENTION_EVERY != 0

    def matrices(self) -> dict[str, tuple[int, ...]]:
        """Rows first."""
        width, inner, queries = self.width, self.delta_heads * self.delta_size, self.heads * self.head_size
        delta_net = {"attn_qkv": (self.convolved, width), "attn_gate": (inner, width), "ssm_out": (width, inner)}
        attention = dict.fromkeys(("attn_k", "attn_v"), (self.kv_heads * self.head_size, width))
        # Qwen3.5's query matrix also makes a gate for each head.
        attention |= {"attn_q": (queries * (2 if inner else 1), width), "attn_output": (width, queries)}
        feed_forward: dict[str, tuple[int, ...]] = {"ffn_down": (width, self.feed_forward)}
        feed_forward |= dict.fromkeys(("ffn_gate", "ffn_up"), (self.feed_forward, width))
        if self.experts:
            shared = {f"{name}_shexp": shape for name, shape in feed_forward.items() if self.has_shared_expert}
            feed_forward = shared | {f"{name}_exps": (self.experts, *shape) for name, shape in feed_forward.items()}
        tables = [_EMBEDDING] if self.is_tied else [_EMBEDDING, "output.weight"]
        return dict.fromkeys(tables, (self.tokens, width)) | {
            f"blk.{layer}.{name}.weight": shape
            for layer in range(self.blocks)
            for name, shape in {**(delta_net if self.is_delta_net(layer) else attention), **feed_forward}.items()
        }

    def floats(self) -> Iterator[tuple[str, tuple[int, ...], float, float]]:
        """Each small tensor's name, shape, mean and standard deviation."""
        yield "output_norm.weight", (self.width,), 0, 3  # which is then the logits' too
        if self.has_multi_token_head:
            yield f"blk.{self.layers}.nextn.eh_proj.weight", (self.width, 2 * self.width), 0, self.width**-0.5
            yield from ((f"blk.{self.layers}.nextn.{name}norm.weight", (self.width,), 1, 0.1) for name in "eh")
        for layer in range(self.blocks):
            norms = dict.fromkeys(("attn_norm", "post_attention_norm" if self.delta_heads else "ffn_norm"), self.width)
            gates = {"ffn_gate_inp": self.experts} if self.experts else {}
            if self.is_delta_net(layer):
                norms["ssm_norm"] = self.delta_size
                gates |= dict.fromkeys(("ssm_alpha", "ssm_beta"), self.delta_heads)
                yield f"blk.{layer}.ssm_conv1d.weight", (self.convolved, _TAPS), 0, 0.5
                yield f"blk.{layer}.ssm_dt.bias", (self.delta_heads,), -1, 0.1
                yield f"blk.{layer}.ssm_a", (self.delta_heads,), -0.5, 0.1
            else:
                norms |= dict.fromkeys(("attn_q_norm", "attn_k_norm"), self.head_size)
            for name, length in norms.items():
                yield f"blk.{layer}.{name}.weight", (length,), 1, 0.1
            if self.has_shared_expert:
                yield f"blk.{layer}.ffn_gate_inp_shexp.weight", (self.width,), 0, self.width**-0.5
            for name, rows in gates.items():
                yield f"blk.{layer}.{name}.weight", (rows, self.width), 0, self.width**-0.5


@dataclass(frozen=True)
class Mix:
    """A matrix takes the type of the first of these words that is in its name, as ggml quantises it."""

    types: Mapping[str, TensorType]
    ggml: Ggml

    def type_of(self, name: str) -> TensorType:
        return next(kind for word, kind in self.types.items() if word in name.replace("attn_output", "attn"))


def write_qwen(path: Path, shape: QwenShape, kind: TensorType | Mix, as_floats: bool = False) -> None:
    """Types that hold a scale for 128 ternary weights get the same weights. `as_floats` stores `kind`'s at f32."""
    writer = GGUFWriter(path, shape.architecture)
    _add_shape(writer, shape)
    if shape.hadamard_size:
        _add_rotation(writer, shape)
    add_vocabulary(writer, seeded_vocabulary(shape.tokens), is_stock=True)
    plan = []
    for name, sizes in shape.matrices().items():
        own, ggml = (kind.type_of(name), kind.ggml) if isinstance(kind, Mix) else (kind, None)
        data = functools.partial(_matrix, name, sizes, own, ggml, as_floats)
        plan.append(Planned(name, sizes, F32 if as_floats else own, data))
    plan += [
        Planned(name, sizes, F32, functools.partial(_normal, name, sizes, *rest))
        for name, sizes, *rest in shape.floats()
    ]
    write_plan(writer, path, plan)


def _random(name: str) -> np.random.Generator:
    return np.random.default_rng(zlib.crc32(name.encode()))


def _normal(name: str, sizes: tuple[int, ...], mean: float, deviation: float) -> list[Array]:
    return [_random(name).normal(mean, deviation, sizes).astype("<f4")]


@functools.cache
def _pieces(kind: TensorType, ggml: Ggml | None, columns: int) -> Array:
    """Packed, and scaled so that a row of so many columns has a length of about one."""
    random, sizes = _random("pieces"), (_PIECES * _PIECE_COLUMNS // _SCALE_COLUMNS, _SCALE_COLUMNS)
    if ggml or kind.block_bytes * 8 > 3 * kind.block_values:
        values = random.standard_normal(sizes)
    else:
        values = random.choice([-1, 1] if kind is Q1_0 else [-1, 0, 1], sizes) * random.uniform(0.7, 1.3, (sizes[0], 1))
    values = (values / values.std() / columns**0.5).astype(np.float32).reshape(_PIECES, _PIECE_COLUMNS)
    return (ggml.pack(kind, values) if ggml else kind.pack(values)).view(np.uint8).reshape(_PIECES, -1)


def _matrix(name: str, sizes: tuple[int, ...], kind: TensorType, ggml: Ggml | None, as_floats: bool) -> Iterator[Array]:
    pieces = _pieces(kind, ggml, sizes[-1])
    if as_floats:
        pieces = kind.unpack(pieces, (_PIECES, _PIECE_COLUMNS))
    chosen = _random(name).integers(0, _PIECES, np.prod(sizes) // _PIECE_COLUMNS)
    return (pieces[some] for some in np.array_split(chosen, len(chosen) // 65536 + 1))


def _add_shape(writer: GGUFWriter, shape: QwenShape) -> None:
    counts = {
        "context_length": 8192,
        "block_count": shape.blocks,
        "embedding_length": shape.width,
        "feed_forward_length": shape.feed_forward,
        "attention.head_count": shape.heads,
        "attention.head_count_kv": shape.kv_heads,
        "attention.key_length": shape.head_size,
        "attention.value_length": shape.head_size,
    }
    if shape.has_multi_token_head:
        counts["nextn_predict_layers"] = 1
    if shape.experts:
        counts |= {
            "expert_count": shape.experts,
            "expert_used_count": shape.used_experts,
            "expert_feed_forward_length": shape.feed_forward,
        }
    if shape.has_shared_expert:
        counts["expert_shared_feed_forward_length"] = shape.feed_forward
    if shape.delta_heads:
        counts |= {"rope.dimension_count": shape.head_size // 4, "ssm.conv_kernel": _TAPS}
        counts |= {"ssm.state_size": shape.delta_size, "ssm.inner_size": shape.delta_heads * shape.delta_size}
        counts |= {
            "ssm.group_count": shape.delta_key_heads or shape.delta_heads,
            "ssm.time_step_rank": shape.delta_heads,
        }
        writer.add_rope_dimension_sections([11, 11, 10, 0])
    for key, count in counts.items():
        writer.add_uint32(f"{shape.architecture}.{key}", count)
    writer.add_layer_norm_rms_eps(1e-6)
    writer.add_rope_freq_base(1e6)


def _add_rotation(writer: GGUFWriter, shape: QwenShape) -> None:
    matrices = shape.matrices()
    widths = sorted({sizes[-1] for sizes in matrices.values()})
    writer.add_uint32("prism.hadamard.version", 2)
    writer.add_bool("prism.hadamard.tied_output", True)
    writer.add_uint32("prism.hadamard.block_size", shape.hadamard_size)
    writer.add_string("prism.hadamard.transform", "normalized-sylvester-walsh-hadamard")
    writer.add_string("prism.hadamard.axis", "input-last-dimension")
    writer.add_string("prism.hadamard.sign_mode", "explicit")
    writer.add_array("prism.hadamard.sign_widths", widths)
    writer.add_array("prism.hadamard.sign_values", (_random("signs").integers(0, 2, sum(widths)) * 2 - 1).tolist())
    writer.add_array("prism.hadamard.weight_names", [name for name in matrices if name != _EMBEDDING])
    writer.add_array("prism.hadamard.inverse_weight_names", [_EMBEDDING])
