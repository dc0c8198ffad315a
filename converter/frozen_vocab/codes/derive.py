"""Derives a code table: the signs of a donor's embedding along its leading principal axes."""

from collections.abc import Iterator

import numpy as np

from ..checkpoint.table import CodeTable
from ..checkpoint.tensor import Tensor
from ..errors import FrozenVocabError
from ..formats.limits import check_bits
from ..formats.types import Array

_ROWS_AT_A_TIME = 4096


def derive_table(embedding: Tensor, bits: int) -> tuple[CodeTable, float]:
    """The table, and the share of the variance that its axes keep."""
    tokens, width = embedding.shape
    check_bits("--bits", bits)
    if bits > min(width, tokens - 1):
        raise FrozenVocabError(
            f"{bits} bits are more than the donor's {min(width, tokens - 1)} dimensions ({tokens:,} tokens of "
            f"width {width}). Lower --bits, or choose a wider donor."
        )
    mean = sum(chunk.sum(0, np.float64) for chunk in _chunks(embedding)) / tokens
    scatter = np.zeros((width, width))
    for chunk in _chunks(embedding):
        centred = chunk - mean
        scatter += centred.T @ centred
    variances, axes = np.linalg.eigh(scatter)
    if variances[-1] <= 0:
        raise FrozenVocabError(f"{embedding} has the same row for every token, so it has no axes.")
    leading = axes[:, ::-1][:, :bits]
    # An axis's sign is arbitrary: fix it by making its largest entry positive.
    leading = leading * np.sign(leading[np.abs(leading).argmax(0), np.arange(bits)])
    mean, leading = np.asarray(mean, np.float32), np.ascontiguousarray(leading, np.float32)
    table = CodeTable(encode_embedding(embedding, mean, leading), mean, leading)
    return table, float(variances[-bits:].sum() / variances.sum())


def encode(vectors: Array, mean: Array, axes: Array) -> Array:
    return np.packbits((vectors - mean) @ axes >= 0, axis=1)


def encode_embedding(embedding: Tensor, mean: Array, axes: Array) -> Array:
    return np.concatenate([encode(chunk, mean, axes) for chunk in _chunks(embedding)])


def count_collisions(packed: Array) -> int:
    """How many tokens have the code of an earlier one."""
    return len(packed) - len(set(map(bytes, packed)))


def _chunks(embedding: Tensor) -> Iterator[Array]:
    return embedding.chunks(_ROWS_AT_A_TIME)
