"""llama.cpp's own tensor types."""

import math

import gguf
import numpy as np

from .low_bit_types import LOW_BIT_TYPES
from .tensor_type import TensorType
from .types import Array

_F16_MAX = float(np.finfo(np.float16).max)


class GgmlType(TensorType):
    """The gguf package does the work, for the types that it knows."""

    def __init__(self, id: int, name: str, block: tuple[int, int], largest: float = math.inf) -> None:
        self.id, self.name, self.largest = id, name, largest
        self.block_values, self.block_bytes = block

    @classmethod
    def named(cls, name: str, largest: float = math.inf) -> "GgmlType":
        kind = gguf.GGMLQuantizationType[name]
        return cls(kind.value, name, gguf.GGML_QUANT_SIZES[kind], largest)

    def pack(self, values: Array) -> Array:
        return gguf.quantize(values, gguf.GGMLQuantizationType(self.id))

    def unpack(self, data: Array, shape: tuple[int, ...]) -> Array:
        return gguf.dequantize(data.reshape(*shape[:-1], -1), gguf.GGMLQuantizationType(self.id))


class EightBit(GgmlType):
    _BLOCK = np.dtype([("step", "<f2"), ("values", "i1", 32)])

    def pack(self, values: Array) -> Array:
        """The bytes of gguf.quantize, in a third of its time."""
        # Transposed, the maximum runs along whole rows, where numpy is fast.
        columns = np.ascontiguousarray(values.reshape(-1, 32).T)
        steps = np.abs(columns).max(axis=0) / np.float32(127)
        columns = columns * np.divide(np.float32(1), steps, out=np.zeros_like(steps), where=steps > 1e-30)
        # Just under a half, so that truncating rounds halves away from zero and nothing below them.
        columns += np.copysign(np.nextafter(np.float32(0.5), np.float32(0)), columns)
        blocks = np.empty(len(steps), self._BLOCK)
        blocks["step"] = steps
        blocks["values"] = columns.astype(np.int8).T
        return blocks.view(np.uint8)


F32, I16 = GgmlType.named("F32"), GgmlType.named("I16")
F16, BF16 = GgmlType.named("F16", _F16_MAX), GgmlType.named("BF16", 3.38e38)
Q8_0 = EightBit.named("Q8_0", 127 * _F16_MAX)
Q4_0 = GgmlType.named("Q4_0", 8 * _F16_MAX)
FLOAT_TYPES: dict[str, TensorType] = {"f32": F32, "f16": F16, "bf16": BF16, "q8_0": Q8_0, "q4_0": Q4_0}

# The pinned llama.cpp has this, and releases of the gguf package may not.
_NEWER = (GgmlType(43, "F8_E4M3", (1, 1)),)
_KNOWN = (GgmlType.named(kind.name) for kind in gguf.GGML_QUANT_SIZES)
GGML_TYPES: dict[int, TensorType] = {
    kind.id: kind for kind in (*_NEWER, *_KNOWN, I16, *FLOAT_TYPES.values(), *LOW_BIT_TYPES)
}
