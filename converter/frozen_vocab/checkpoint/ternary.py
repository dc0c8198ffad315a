"""A ternary matrix, from each form in which one is saved."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ..errors import FrozenVocabError
from ..formats.types import Array
from .tensor import Tensor

MIN_SCALE = 1e-5
PACKED_ROWS = 4  # that share a row of bytes


@dataclass(frozen=True)
class TernaryMatrix:
    signs: Tensor  # int8: -1, 0 and 1
    scale: float


def rounded_scale(weights: Tensor) -> float | None:
    """`s`, if the only values are -s, 0 and s."""
    sizes = {0.0}
    for chunk in weights.chunks():
        magnitudes = np.abs(chunk)
        sizes.add(float(peak := magnitudes.max()))
        if len(sizes) > 2 or not ((magnitudes == 0) | (magnitudes == peak)).all():
            return None
    return max(sizes) or MIN_SCALE


def from_master(weights: Tensor) -> TernaryMatrix:
    """Rounds the floats that training keeps."""
    total = sum(float(np.abs(chunk).sum(dtype=np.float64)) for chunk in weights.chunks())
    return _rounded(weights, float(np.float32(max(total / math.prod(weights.shape), MIN_SCALE))))


def from_either(weights: Tensor) -> TernaryMatrix:
    """Taking the mean of weights that are already rounded would shrink them by their share of zeros."""
    scale = rounded_scale(weights)
    return from_master(weights) if scale is None else _rounded(weights, scale)


def from_scaled(weights: Tensor, scale: Tensor, divides: bool) -> TernaryMatrix:
    """Signs with a scale beside them. They are packed if they are bytes."""
    value = float(scale.array().item())
    if not 1e-30 < value < 1e30:
        raise FrozenVocabError(f"{scale} is {value:.6g}, and a ternary matrix needs a positive scale.")
    value = 1 / value if divides else value
    if weights.dtype == "uint8":
        shape = (weights.shape[0] * PACKED_ROWS, weights.shape[1])
        return TernaryMatrix(replace(weights, shape=shape, dtype="int8", rows=_unpacking(weights)), value)
    if (own := rounded_scale(weights)) is None:
        raise FrozenVocabError(
            f"{weights} takes more than three values, yet the config says that it is rounded. "
            'For master weights, set quantization_mode to "online" and drop the weight_scale tensors.'
        )
    return replace(_rounded(weights, own), scale=own * value)


def _rounded(weights: Tensor, scale: float) -> TernaryMatrix:
    def rows(start: int, stop: int) -> Array:
        return np.rint(weights.rows(start, stop).astype(np.float32) / np.float32(scale)).clip(-1, 1).astype(np.int8)

    return TernaryMatrix(replace(weights, dtype="int8", rows=rows), scale)


def _unpacking(packed: Tensor) -> Callable[[int, int], Array]:
    """transformers cuts a matrix into four bands of rows, and gives band n bits 2n and 2n + 1 of each byte."""
    height = packed.shape[0]

    def rows(start: int, stop: int) -> Array:
        bands = range(start // height, -(-stop // height))
        stored = (packed.rows(max(start - n * height, 0), min(stop - n * height, height)) >> 2 * n for n in bands)
        digits = np.concatenate(list(stored)) & 3
        if digits.max() > 2:
            raise FrozenVocabError(f"{packed} holds the digit 3, so it is damaged or not packed as transformers packs.")
        return digits.view(np.int8) - 1

    return rows
