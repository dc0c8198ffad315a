"""Turns one table into its frozen tensors. The rows are read twice, and only what is kept for each token is held."""

import collections
import math
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future
from typing import TypeVar

import numpy as np
from xxhash import xxh3_64

from ..errors import FrozenVocabError
from ..formats.frozen_types import FV_CODE, FV_RESIDUAL
from ..formats.ggml_types import F16, F32, GgmlType
from ..formats.gguf_copy import NewTensor
from ..formats.residuals import MOST_DEPTH, rotate
from ..formats.tensor_type import TensorType
from ..formats.types import Array, round_up
from ..indexing.fit import Rows
from . import trellis
from .plan import Table
from .spaces import HeadSpace, LookupSpace

T = TypeVar("T")

_CHUNK_VALUES = 1 << 20
_CHUNKS_AHEAD = 16
_SAMPLE_ROWS = 32_768
_TYPES = {"<f2": F16, "<f4": F32, "|i1": GgmlType.named("I8"), "<i4": GgmlType.named("I32")}


class FrozenTable:
    """The result does not depend on the number of threads, since each takes whole chunks."""

    def __init__(self, table: Table, rows: Rows, pool: Executor) -> None:
        self._table, self._rows, self._pool = table, rows, pool
        self._chunk = max(_CHUNK_VALUES // table.width, 512)
        self._checksum = 0

    def fit(self, states: Array, frequencies: Array, advance: Callable[[float], object]) -> list[NewTensor]:
        """The residuals are rounded as the tensors are written."""
        table = self._table
        self._space = (
            HeadSpace(table, self._over_sample, states.reshape(-1, table.width), is_tied=table.name == "token_embd")
            if table.is_head
            else LookupSpace(table, self._over_sample)
        )

        def first_look(_: int, rows: Array) -> dict[str, Array]:
            coded = self._space.code(rows, with_tensors=True)
            return coded.tensors | {"squares": np.vecdot(coded.residuals, coded.residuals)}

        chunks = []
        for chunk in self._over_rows(first_look):
            chunks.append(chunk)
            advance(len(chunk["squares"]) / table.tokens)
        each = {name: np.concatenate([chunk.pop(name) for chunk in chunks]) for name in list(chunks[0])}
        self._depths = share_depths(each.pop("squares"), frequencies, table.mean_depth)
        self._steps = np.zeros(round_up(table.tokens, FV_CODE.row_multiple), "<f2")

        arrays = self._space.tensors() | {"depths": self._depths, "steps": self._steps}
        tensors = [
            self._tensor("residuals", FV_RESIDUAL, (int(self._depths.sum()), table.padded_width), self._planes())
        ]
        if table.is_head:
            arrays["typical_spread"] = np.array([np.median(each["spread"].astype(np.float32))], "<f4")
            shape = len(self._steps), table.code_bits
            tensors.append(self._tensor("codes", FV_CODE, shape, [FV_CODE.pack(each.pop("codes"))]))
            arrays |= {name: np.pad(values, (0, len(self._steps) - len(values))) for name, values in each.items()}
        tensors += [self._tensor(name, _TYPES[a.dtype.str], a.shape, [a]) for name, a in arrays.items()]
        return [*tensors, NewTensor(f"{table.name}.checksum", GgmlType.named("I64"), (1,), self._sum_so_far())]

    def _planes(self) -> Iterator[Array]:
        def encode(first: int, rows: Array) -> Array:
            residuals = rotate(self._space.code(rows, with_tensors=False).residuals)
            planes, levels = trellis.encode(residuals, self._depths[first : first + len(rows)])
            self._steps[first : first + len(rows)] = np.vecdot(residuals, levels) / np.vecdot(levels, levels)
            return FV_RESIDUAL.pack(planes)

        return self._over_rows(encode)

    def _tensor(self, ending: str, kind: TensorType, shape: tuple[int, ...], pieces: Iterable[Array]) -> NewTensor:
        def summed() -> Iterator[Array]:
            digest = xxh3_64()
            for piece in pieces:
                self._require_finite(piece)
                digest.update(piece.tobytes())
                yield piece
            if kind is not FV_RESIDUAL or self._table.is_head:
                self._checksum += digest.intdigest()

        return NewTensor(f"{self._table.name}.{ending}", kind, shape, summed())

    def _sum_so_far(self) -> Iterator[Array]:
        yield np.array([self._checksum % 2**64], "<u8")

    def _require_finite(self, values: Array) -> None:
        if values.dtype.kind == "f" and not np.isfinite(values).all():
            raise FrozenVocabError(f"{self._table.name}.weight holds values that are not finite, or are far too large.")

    def _over_sample(self, work: Callable[[Array], T]) -> Iterator[T]:
        return self._over_rows(lambda _, rows: work(rows), max(self._table.tokens // _SAMPLE_ROWS, 1))

    def _over_rows(self, work: Callable[[int, Array], T], every: int = 1) -> Iterator[T]:
        def task(first: int) -> T:
            # A sample takes runs of rows, so that it reads no more than it uses.
            pieces = range(first, min(first + self._chunk * every, self._table.tokens), run * every)
            rows = np.concatenate([self._rows.rows(start, run) for start in pieces])
            self._require_finite(rows)
            return work(first, rows)

        run = self._chunk if every == 1 else 16
        waiting: collections.deque[Future[T]] = collections.deque()
        for first in range(0, self._table.tokens, self._chunk * every):
            waiting.append(self._pool.submit(task, first))
            if len(waiting) > _CHUNKS_AHEAD:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()


def share_depths(squares: Array, frequencies: Array, mean_depth: float) -> Array:
    """A bit more quarters a token's error. The root of a frequency, and the least depth, guard other kinds of text."""
    wanted = np.log2(np.maximum(squares, 1e-30) * np.sqrt(frequencies + 0.1 / len(frequencies))) / 2
    least = max(math.floor(mean_depth - 0.25), 1)
    low, high = -wanted.max(), MOST_DEPTH + 1 - wanted.min()
    for _ in range(40):
        middle = (low + high) / 2
        fits = np.floor(wanted + middle).clip(least, MOST_DEPTH).mean() <= mean_depth
        low, high = (middle, high) if fits else (low, middle)
    return np.floor(wanted + low).clip(least, MOST_DEPTH).astype(np.int8)
