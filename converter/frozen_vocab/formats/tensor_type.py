"""What every tensor type has."""

import math
from abc import ABC, abstractmethod

from .types import Array, round_up


class TensorType(ABC):
    id: int
    name: str
    block_values: int  # ggml's block, which gives a tensor's size
    block_bytes: int
    row_multiple = 1  # a matrix is padded to these
    column_multiple = 1
    largest = math.inf  # magnitude that it holds

    def __repr__(self) -> str:
        return self.name

    def padded(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        if len(shape) != 2:
            return shape
        return round_up(shape[0], self.row_multiple), round_up(shape[1], self.column_multiple)

    def size(self, shape: tuple[int, ...]) -> int:
        """In bytes, for a shape that is padded already."""
        return math.prod(shape) // self.block_values * self.block_bytes

    @abstractmethod
    def pack(self, values: Array) -> Array:
        """Pads and encodes rows. All but a matrix's last must come in a multiple of `row_multiple`."""

    @abstractmethod
    def unpack(self, data: Array, shape: tuple[int, ...]) -> Array:
        """Undoes `pack`, given the shape without padding."""
