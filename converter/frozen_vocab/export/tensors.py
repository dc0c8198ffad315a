"""What each of a checkpoint's tensors becomes in a GGUF. Data is produced only while it is written."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from gguf import GGMLQuantizationType as GgmlType

from ..checkpoint.load import EMBEDDING, HEAD, INPUT_MAP, OUTPUT_MAP, Checkpoint
from ..checkpoint.tensor import Tensor
from ..design.config import PAPER, BodyConfig
from ..errors import FrozenVocabError
from ..formats import codes, floats, ternary
from ..formats.gguf_file import TensorType, stored_size
from ..formats.types import MATRICES, Array, FrozenType, round_up

_TOP_NAMES = {
    EMBEDDING: "token_embd.weight",
    HEAD: "output.weight",
    INPUT_MAP: "token_embd.input_map",
    OUTPUT_MAP: "token_embd.output_map",
    "norm.weight": "output_norm.weight",
}
_SHARED_LAYER_NAMES = {"input_layernorm": "attn_norm", **dict(zip(PAPER.matrix_shapes(), MATRICES, strict=True))}
_LAYER_NAMES = {
    "llama": _SHARED_LAYER_NAMES | {"post_attention_layernorm": "ffn_norm"},
    "gemma3": _SHARED_LAYER_NAMES
    | {
        "post_attention_layernorm": "post_attention_norm",
        "pre_feedforward_layernorm": "ffn_norm",
        "post_feedforward_layernorm": "post_ffw_norm",
        "self_attn.q_norm": "attn_q_norm",
        "self_attn.k_norm": "attn_k_norm",
    },
}


@dataclass(frozen=True)
class Planned:
    name: str
    shape: tuple[int, ...]
    type: TensorType
    data: Callable[[], Iterable[Array]]

    @property
    def size(self) -> int:
        return stored_size(self.shape, self.type)


def gguf_name(name: str, family: str) -> str:
    if name in _TOP_NAMES:
        return _TOP_NAMES[name]
    _, layer, part = name.removesuffix(".weight").split(".", 2)
    return f"blk.{layer}.{_LAYER_NAMES[family][part]}.weight"


def plan_table(packed: Array, prior: Array) -> list[Planned]:
    shape = (round_up(len(packed), codes.GROUP_TOKENS), packed.shape[1] * 8)
    prior_type = GgmlType.I16 if prior.dtype == np.int16 else GgmlType.F32
    return [
        Planned("token_embd.codes", shape, FrozenType.FV_CODE, lambda: [codes.interleave(packed)]),
        Planned("token_embd.prior", prior.shape, prior_type, lambda: [prior]),
    ]


def plan_weights(
    checkpoint: Checkpoint, float_type: GgmlType, ternary_type: FrozenType, scales: dict[str, float]
) -> Iterator[Planned]:
    config = checkpoint.config
    for name, tensor in checkpoint.weights.items():
        stored = gguf_name(name, config.family)
        if name in scales:
            yield _ternary(stored, tensor, ternary_type, scales[name])
        elif len(tensor.shape) == 1:
            extra = _query_factor(config) if checkpoint.arm == "A" and "attn_q_norm" in stored else 1.0
            yield _gain(stored, tensor, 1.0 if config.family == "gemma3" else 0.0, extra)
        elif name in (INPUT_MAP, OUTPUT_MAP):
            yield _matrix(stored, tensor, GgmlType.F32 if float_type == GgmlType.F32 else GgmlType.F16)
        else:
            fits = float_type != GgmlType.Q8_0 or tensor.shape[1] % 32 == 0
            rotated = config.family == "llama" and name.endswith(("q_proj.weight", "k_proj.weight"))
            yield _matrix(stored, tensor, float_type if fits else GgmlType.F16, config.head_size if rotated else 0)


def _query_factor(config: BodyConfig) -> float:
    """Stock llama.cpp fixes Gemma 3's attention scale, so any other goes into the query norm's gain."""
    assumed = config.width // config.heads if config.layers == 62 else config.head_size
    return math.sqrt(assumed / config.query_scalar)


def _gain(name: str, tensor: Tensor, offset: float, factor: float) -> Planned:
    return Planned(name, tensor.shape, GgmlType.F32, lambda: [(tensor.array() + offset) * factor])


def _ternary(name: str, tensor: Tensor, kind: FrozenType, scale: float) -> Planned:
    def data() -> Iterator[Array]:
        for chunk in tensor.chunks():
            yield ternary.pack(np.rint(chunk / np.float32(scale)).clip(-1, 1).astype(np.int8), kind)

    return Planned(name, ternary.padded_shape(*tensor.shape), kind, data)


def _matrix(name: str, tensor: Tensor, kind: GgmlType, rotated_head_size: int = 0) -> Planned:
    def data() -> Iterator[Array]:
        for chunk in tensor.chunks(rotated_head_size or 1):
            if (peak := max(chunk.max(), -chunk.min())) > floats.LARGEST[kind]:
                raise FrozenVocabError(f"{tensor} holds {peak:.6g}, too large for {kind.name}. Use --outtype f32.")
            if rotated_head_size:  # llama.cpp's Llama rotates neighbouring rows, transformers the two halves
                chunk = chunk.reshape(-1, 2, rotated_head_size // 2, chunk.shape[1]).swapaxes(1, 2).reshape(chunk.shape)
            yield floats.encode(chunk, kind)

    return Planned(name, tensor.shape, kind, data)
