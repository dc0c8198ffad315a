"""llama.cpp's ordinary types for float matrices."""

import numpy as np
from gguf import GGMLQuantizationType as GgmlType
from gguf import quantize

from .types import Array

FLOAT_TYPES = {"f32": GgmlType.F32, "f16": GgmlType.F16, "bf16": GgmlType.BF16, "q8_0": GgmlType.Q8_0}

F16_MAX = float(np.finfo(np.float16).max)
LARGEST = {GgmlType.F32: np.inf, GgmlType.F16: F16_MAX, GgmlType.BF16: 3.38e38, GgmlType.Q8_0: 127 * F16_MAX}

_Q8_BLOCK = np.dtype([("step", "<f2"), ("values", "i1", 32)])


def encode(values: Array, kind: GgmlType) -> Array:
    return _q8_0(values) if kind == GgmlType.Q8_0 else quantize(values, kind)


def _q8_0(values: Array) -> Array:
    """The bytes of gguf.quantize, in a third of its time."""
    # Transposed, the maximum runs along whole rows, where numpy is fast.
    columns = np.ascontiguousarray(values.reshape(-1, 32).T)
    steps = np.abs(columns).max(axis=0) / np.float32(127)
    columns = columns * np.divide(np.float32(1), steps, out=np.zeros_like(steps), where=steps > 1e-30)
    # Just under a half, so that truncating rounds halves away from zero and nothing below them.
    columns += np.copysign(np.nextafter(np.float32(0.5), np.float32(0)), columns)
    blocks = np.empty(len(steps), _Q8_BLOCK)
    blocks["step"] = steps
    blocks["values"] = columns.astype(np.int8).T
    return blocks.view(np.uint8)
