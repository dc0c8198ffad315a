"""What each of a checkpoint's tensors becomes in a GGUF. Data is produced only while it is written."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from ..checkpoint.model import EMBEDDING, HEAD, INPUT_MAP, OUTPUT_MAP, SCALE_SUFFIX, Checkpoint
from ..checkpoint.tensor import Tensor
from ..checkpoint.ternary import TernaryMatrix
from ..design.config import BodyConfig
from ..errors import FrozenVocabError
from ..formats.frozen_types import FV_CODE
from ..formats.ggml_types import F16, F32, I16
from ..formats.tensor_type import TensorType
from ..formats.types import MATRICES, Array

_TOP_NAMES = {
    EMBEDDING: "token_embd.weight",
    HEAD: "output.weight",
    INPUT_MAP: "token_embd.input_map",
    OUTPUT_MAP: "token_embd.output_map",
    "norm.weight": "output_norm.weight",
}


@dataclass(frozen=True)
class Planned:
    name: str
    shape: tuple[int, ...]
    type: TensorType
    data: Callable[[], Iterable[Array]]

    @property
    def size(self) -> int:
        return self.type.size(self.shape)


def gguf_name(name: str, config: BodyConfig) -> str:
    if name in _TOP_NAMES:
        return _TOP_NAMES[name]
    _, layer, part = name.removesuffix(".weight").split(".", 2)
    matrices = dict(zip(config.matrix_shapes(), MATRICES, strict=True))
    return f"blk.{layer}.{matrices.get(part) or config.family.norms[part][0]}.weight"


def plan_table(packed: Array, prior: Array) -> list[Planned]:
    shape = FV_CODE.padded((len(packed), packed.shape[1] * 8))
    return [
        Planned("token_embd.codes", shape, FV_CODE, lambda: [FV_CODE.pack(packed)]),
        _whole("token_embd.prior", prior),
    ]


def plan_rope(config: BodyConfig, is_stock: bool) -> Iterator[Planned]:
    scaling, local = config.rope_scaling, config.local_rope_scaling
    # Stock takes linear scaling as a key.
    if scaling and not all(config.windowed) and not (is_stock and scaling.rope_type == "linear"):
        yield _whole("rope_freqs.weight", scaling.divisors(config.rope_base, config.head_size))
    if local and any(config.windowed):
        yield _whole("rope_freqs.windowed", local.divisors(config.local_rope_base, config.head_size))
    # Stock would run a float body with the wrong activation, were it not for a tensor that it does not expect.
    if config.family.gguf_activation and not scaling:
        yield _whole("rope_freqs.weight", np.ones(config.head_size // 2, np.float32))


def plan_weights(
    checkpoint: Checkpoint,
    float_type: TensorType,
    ternary_type: TensorType,
    matrices: dict[str, TernaryMatrix],
) -> Iterator[Planned]:
    config = checkpoint.config
    for name, tensor in checkpoint.weights.items():
        if name.endswith(SCALE_SUFFIX):
            continue
        stored = gguf_name(name, config)
        if name in matrices:
            yield _ternary(stored, matrices[name].signs, ternary_type, config)
        elif len(tensor.shape) == 1:
            yield _floats(stored, tensor, F32, config)
        elif name in (INPUT_MAP, OUTPUT_MAP):
            yield _floats(stored, tensor, F32 if float_type is F32 else F16, config)
        else:
            fits = tensor.shape[1] % float_type.block_values == 0
            yield _floats(stored, tensor, float_type if fits else F16, config)


def _whole(name: str, values: Array) -> Planned:
    return Planned(name, values.shape, I16 if values.dtype == np.int16 else F32, lambda: [values])


def _ternary(name: str, signs: Tensor, kind: TensorType, config: BodyConfig) -> Planned:
    def data() -> Iterator[Array]:
        for chunk in signs.raw_chunks(math.lcm(config.head_size, kind.row_multiple)):
            yield kind.pack(config.family.for_gguf(name, chunk, config))

    return Planned(name, kind.padded(signs.shape), kind, data)


def _floats(name: str, tensor: Tensor, kind: TensorType, config: BodyConfig) -> Planned:
    def data() -> Iterator[Array]:
        for chunk in tensor.chunks(config.head_size if name.startswith("blk.") else 1):
            if chunk.ndim == 1:
                chunk = chunk + config.family.norm_weight_offset
            if (peak := max(chunk.max(), -chunk.min())) > kind.largest:
                raise FrozenVocabError(f"{tensor} holds {peak:.6g}, too large for {kind.name}. Use --outtype f32.")
            yield kind.pack(config.family.for_gguf(name, chunk, config))

    return Planned(name, tensor.shape, kind, data)
