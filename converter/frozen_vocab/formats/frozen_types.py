"""Our own tensor types. docs/format.md specifies them; the bytes under an id never change."""

import numpy as np

from .tensor_type import TensorType
from .types import Array


class Codes(TensorType):
    """64 tokens interleaved byte by byte. It takes and gives codes as bytes: highest bit first, with 1 for +1."""

    id, name = 290, "FV_CODE"
    block_values, block_bytes = 8, 1
    row_multiple = 64

    def pack(self, values: Array) -> Array:
        padded = np.pad(values, ((0, -len(values) % self.row_multiple), (0, 0)))
        return padded.reshape(-1, 4, 16, values.shape[1]).transpose(0, 3, 2, 1).ravel()

    def unpack(self, data: Array, shape: tuple[int, ...]) -> Array:
        tokens, bits = shape
        return data.reshape(-1, bits // 8, 16, 4).transpose(0, 3, 2, 1).reshape(-1, bits // 8)[:tokens]


def signs(codes: Array) -> Array:
    return np.unpackbits(codes, axis=1).view(np.int8) * 2 - 1


class Ternary(TensorType):
    """Weights of -1, 0 and 1, stored as digits one higher, in blocks of 16 rows and 64 columns."""

    block_values = 64
    row_multiple, column_multiple = 16, 64

    def _quads(self, weights: Array) -> Array:
        """[block, quad of columns, row, column in the quad]"""
        rows, columns = self.padded(weights.shape)
        digits = np.ones((rows, columns), np.uint8)
        digits[: weights.shape[0], : weights.shape[1]] = weights + 1
        return digits.reshape(-1, 16, columns // 4, 4).swapaxes(1, 2).reshape(-1, 16, 16, 4)

    def _weights(self, quads: Array, shape: tuple[int, ...]) -> Array:
        rows, columns = self.padded(shape)
        digits = quads.reshape(-1, columns // 4, 16, 4).swapaxes(1, 2).reshape(rows, columns)
        return digits[: shape[0], : shape[1]].astype(np.int8) - 1


class TwoBit(Ternary):
    """Four digits a byte."""

    id, name = 291, "FV_T2"
    block_bytes = 16
    _SHIFTS = np.array([[0], [2], [4], [6]], np.uint8)

    def pack(self, values: Array) -> Array:
        return np.bitwise_or.reduce(self._quads(values).reshape(-1, 4, 4, 64) << self._SHIFTS, axis=2).ravel()

    def unpack(self, data: Array, shape: tuple[int, ...]) -> Array:
        return self._weights((data.reshape(-1, 4, 1, 64) >> self._SHIFTS) & 3, shape)


class BaseThree(Ternary):
    """Five digits a byte, as a base-3 fraction rounded up to 256ths."""

    id, name = 292, "FV_T1"
    block_bytes = 13
    _POWERS = np.array([1, 3, 9, 27, 81], np.uint8)

    def pack(self, values: Array) -> Array:
        quads = self._quads(values)
        lines = self._fractions(np.moveaxis(quads[:, :15].reshape(-1, 3, 5, 64), 2, 0))
        last = self._fractions(np.moveaxis(quads[:, 15], 2, 0))
        return np.concatenate([lines.reshape(-1, 192), last], axis=1).ravel()

    def unpack(self, data: Array, shape: tuple[int, ...]) -> Array:
        blocks = data.reshape(-1, 16 * self.block_bytes)
        lines = (blocks[:, :192].reshape(-1, 3, 1, 64) * self._POWERS[:, None]).reshape(-1, 15 * 64)
        last = (blocks[:, 192:, None] * self._POWERS[:4]).reshape(-1, 64)
        return self._weights(np.concatenate([lines, last], axis=1).astype(np.uint16) * 3 >> 8, shape)

    def _fractions(self, digits: Array) -> Array:
        value = np.zeros(digits.shape[1:], np.uint16)
        for digit, power in zip(digits, self._POWERS[::-1], strict=False):
            value += digit * power
        return ((value * 256 + 242) // 243).astype(np.uint8)


class Residual(TensorType):
    """Planes of bits, lowest first. residuals.py says what they stand for."""

    id, name = 293, "FV_RESIDUAL"
    block_values, block_bytes = 32, 4

    def pack(self, values: Array) -> Array:
        return np.packbits(values, axis=1, bitorder="little").ravel()

    def unpack(self, data: Array, shape: tuple[int, ...]) -> Array:
        return np.unpackbits(data, bitorder="little").reshape(shape)


FV_CODE, FV_T2, FV_T1, FV_RESIDUAL = FROZEN_TYPES = Codes(), TwoBit(), BaseThree(), Residual()
TERNARY_TYPES: dict[str, TensorType] = {"2bit": FV_T2, "1.6bit": FV_T1}
