"""The 1-bit and ternary types of the Bonsai models, which the gguf package cannot pack."""

from abc import abstractmethod

import numpy as np

from .tensor_type import TensorType
from .types import Array


class LowBit(TensorType):
    """A block is small integers and one f16 scale."""

    scale_comes_first = True

    def __init__(self, id: int, name: str, block: tuple[int, int]) -> None:
        self.id, self.name = id, name
        self.block_values, self.block_bytes = block

    @abstractmethod
    def pack_integers(self, integers: Array) -> Array: ...

    @abstractmethod
    def unpack_integers(self, data: Array) -> Array: ...

    def pack(self, values: Array) -> Array:
        blocks = values.reshape(-1, self.block_values)
        scales = np.abs(blocks).max(axis=1, keepdims=True)
        integers = np.rint(np.divide(blocks, scales, out=np.zeros_like(blocks), where=scales > 0)).astype(np.int8)
        parts = [scales.astype("<f2").view(np.uint8), self.pack_integers(integers)]
        return np.hstack(parts if self.scale_comes_first else parts[::-1])

    def unpack(self, data: Array, shape: tuple[int, ...]) -> Array:
        blocks = np.roll(data.reshape(-1, self.block_bytes), 0 if self.scale_comes_first else 2, axis=1)
        scales = blocks[:, :2].copy().view("<f2").astype(np.float32)
        return (self.unpack_integers(blocks[:, 2:]) * scales).reshape(shape)


class Signs(LowBit):
    def pack_integers(self, integers: Array) -> Array:
        return np.packbits(integers >= 0, axis=1, bitorder="little")

    def unpack_integers(self, data: Array) -> Array:
        return np.unpackbits(data, axis=1, bitorder="little").astype(np.int8) * 2 - 1


class TwoBitFields(LowBit):
    """Each is a weight plus one, and the lowest comes first."""

    _SHIFTS = np.array([0, 2, 4, 6], np.uint8)

    def pack_integers(self, integers: Array) -> Array:
        fields = (integers + 1).astype(np.uint8).reshape(len(integers), -1, 4)
        return np.bitwise_or.reduce(fields << self._SHIFTS, axis=2)

    def unpack_integers(self, data: Array) -> Array:
        return (data[..., None] >> self._SHIFTS & 3).reshape(len(data), -1).astype(np.int8) - 1


class Fractions(LowBit):
    """A byte is a base-3 fraction of 256. Digit i of byte j in a run of n bytes is the run's weight i * n + j."""

    scale_comes_first = False

    _BYTE_OF = np.concatenate([np.tile(np.arange(16), 5), np.tile(np.arange(16, 24), 5), np.tile([24, 25], 4)])
    _DIGIT_OF = np.concatenate([np.arange(80) // 16, np.arange(40) // 8, np.arange(8) // 2])

    def pack_integers(self, integers: Array) -> Array:
        places = np.zeros((128, 26))
        places[np.arange(128), self._BYTE_OF] = 3.0 ** (4 - self._DIGIT_OF)
        return np.ceil((integers + 1) @ places * 256 / 243).astype(np.uint8)

    def unpack_integers(self, data: Array) -> Array:
        rest = data[:, self._BYTE_OF] * (3**self._DIGIT_OF).astype(np.uint8)
        return (rest.astype(np.int16) * 3 >> 8) - 1


Q1_0 = Signs(41, "Q1_0", (128, 18))
Q2_0 = TwoBitFields(42, "Q2_0", (64, 18))
# Only PrismML's fork of llama.cpp, and ours, read these.
PQ2_0 = TwoBitFields(142, "PQ2_0", (128, 34))
PTQ1_0 = Fractions(143, "PTQ1_0", (128, 28))
LOW_BIT_TYPES = (Q1_0, Q2_0, PQ2_0, PTQ1_0)

BODIES = dict.fromkeys(("Q2_0", "PQ2_0", "TQ2_0", "PTQ1_0", "TQ1_0"), "ternary") | {"Q1_0": "binary"}
FORK_ONLY_TYPES = frozenset(("PQ2_0", "PTQ1_0"))
