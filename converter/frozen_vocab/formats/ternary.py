"""The two ternary types. Both interleave 16 rows, in blocks of 64 columns, and store weight + 1."""

import numpy as np

from .types import BLOCK_SIZES, Array, FrozenType, round_up

STRIP_ROWS = 16
BLOCK_COLUMNS = 64

_SHIFTS = np.array([0, 2, 4, 6], np.uint8)
_POWERS = np.array([1, 3, 9, 27, 81], np.uint8)


def padded_shape(rows: int, columns: int) -> tuple[int, int]:
    return round_up(rows, STRIP_ROWS), round_up(columns, BLOCK_COLUMNS)


def pack(weights: Array, kind: FrozenType) -> Array:
    """Packs a matrix of -1, 0 and 1, padding it with zeros."""
    rows, columns = padded_shape(*weights.shape)
    digits = np.ones((rows, columns), np.uint8)
    digits[: weights.shape[0], : weights.shape[1]] = weights + 1
    # [block, quad of columns, row, column in the quad]
    quads = digits.reshape(-1, STRIP_ROWS, columns // 4, 4).swapaxes(1, 2).reshape(-1, 16, STRIP_ROWS, 4)
    if kind == FrozenType.FV_T2:
        return np.bitwise_or.reduce(quads.reshape(-1, 4, 4, 64) << _SHIFTS[:, None], axis=2).ravel()
    lines = _fractions(np.moveaxis(quads[:, :15].reshape(-1, 3, 5, 64), 2, 0))
    last = _fractions(np.moveaxis(quads[:, 15], 2, 0))
    return np.concatenate([lines.reshape(-1, 192), last], axis=1).ravel()


def _fractions(digits: Array) -> Array:
    """Reads the first axis as the digits of a base-3 fraction, and rounds that up to 256ths."""
    value = np.zeros(digits.shape[1:], np.uint16)
    for digit, power in zip(digits, _POWERS[::-1], strict=False):
        value += digit * power
    return ((value * 256 + 242) // 243).astype(np.uint8)


def unpack(data: Array, kind: FrozenType, rows: int, columns: int) -> Array:
    blocks = data.reshape(-1, BLOCK_SIZES[kind][1] * STRIP_ROWS)
    if kind == FrozenType.FV_T2:
        quads = (blocks.reshape(-1, 4, 1, 64) >> _SHIFTS[:, None]) & 3
    else:
        lines = (blocks[:, :192].reshape(-1, 3, 1, 64) * _POWERS[:, None]).reshape(-1, 15 * 64)
        last = (blocks[:, 192:, None] * _POWERS[:4]).reshape(-1, 64)
        quads = np.concatenate([lines, last], axis=1).astype(np.uint16) * 3 >> 8
    padded_rows, padded_columns = padded_shape(rows, columns)
    digits = quads.reshape(-1, padded_columns // 4, STRIP_ROWS, 4).swapaxes(1, 2).reshape(padded_rows, padded_columns)
    return digits[:rows, :columns].astype(np.int8) - 1
