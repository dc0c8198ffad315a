"""A tensor that is read a few rows at a time."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from ..errors import FrozenVocabError
from ..formats.types import Array

_CHUNK_VALUES = 1 << 17  # small enough for numpy's temporaries to stay in the CPU's cache
_CHUNK_ROWS = 64  # a chunk holds whole strips and groups of every packed type


@dataclass(frozen=True)
class Tensor:
    name: str  # as in its file
    file: str
    shape: tuple[int, ...]
    dtype: str
    rows: Callable[[int, int], Array]  # bfloat16 arrives as float32

    @classmethod
    def of(cls, array: Array, name: str, file: str = "memory") -> "Tensor":
        return cls(name, file, array.shape, array.dtype.name, lambda start, stop: array[start:stop])

    def __str__(self) -> str:
        return f"Tensor {self.name} in {self.file}"

    @property
    def is_float(self) -> bool:
        return self.dtype in ("float16", "bfloat16", "float32", "float64")

    def raw_chunks(self, multiple: int = 1) -> Iterator[Array]:
        unit = math.lcm(_CHUNK_ROWS, multiple)
        step = max(1, _CHUNK_VALUES // max(1, math.prod(self.shape[1:])) // unit) * unit
        for start in range(0, self.shape[0], step):
            yield self.rows(start, min(start + step, self.shape[0]))

    def chunks(self, multiple: int = 1) -> Iterator[Array]:
        """Finite float32 rows, in a multiple of `multiple`."""
        for chunk in self.raw_chunks(multiple):
            with np.errstate(over="ignore"):
                values = chunk.astype(np.float32, copy=False)
            if not np.isfinite(values).all():
                raise FrozenVocabError(f"{self} holds NaN or infinity. Use a checkpoint from before training diverged.")
            yield values

    def array(self) -> Array:
        whole, at = np.empty(self.shape, np.float32), 0
        for chunk in self.chunks():
            whole[at : at + len(chunk)] = chunk
            at += len(chunk)
        return whole

    def equals(self, other: "Tensor") -> bool:
        return self.shape == other.shape and all(map(np.array_equal, self.chunks(), other.chunks()))
