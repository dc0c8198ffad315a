"""Fits sign codes to a head, so that they estimate its logits for the model's hidden states. See docs/code-index.md."""

import contextlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Protocol, TypeVar

import numpy as np
from threadpoolctl import threadpool_limits

from ..formats.index_file import Tables
from ..formats.types import Array

T = TypeVar("T")

_CHUNK_VALUES = 1 << 21
_MOST_THREADS = 8  # each holds a few chunks
_SAMPLE_ROWS = 32_768
_TINY = 1e-30

# For 1 to 8 bits: the best even step for a unit Gaussian, and the variance left after 0 to 8.
_STEPS = np.array([1.596, 0.9957, 0.586, 0.3352, 0.1881, 0.1041, 0.0569, 0.0308])
_ERRORS = np.array([1, 0.3634, 0.1188, 0.03744, 0.01154, 0.003495, 0.00104, 0.000304, 0.0000877])
MOST_BITS_AN_AXIS = len(_STEPS)


class Rows(Protocol):
    tokens: int
    width: int

    def rows(self, first: int, count: int, every: int = 1) -> Array: ...


@dataclass(frozen=True)
class Quantiser:
    """An axis with b bits has 2^b even levels: b signs, weighted 1, 2, 4 and so on."""

    steps: Array
    depths: Array

    @staticmethod
    def sharing(bits: int, variances: Array) -> "Quantiser":
        """Gives each bit to the axis whose error it lowers most. Variances must be in falling order."""
        gains = variances[:, None] * -np.diff(_ERRORS)
        depths = np.bincount(np.argsort(-gains.ravel(), kind="stable")[:bits] // len(_STEPS))
        return Quantiser((np.sqrt(variances[: len(depths)]) * _STEPS[depths - 1]).astype(np.float32), depths)

    @property
    def axis_of_bit(self) -> Array:
        return np.repeat(np.arange(len(self.depths)), self.depths)

    @property
    def place_of_bit(self) -> Array:
        return np.concatenate([np.arange(depth, dtype=np.uint8) for depth in self.depths])

    @property
    def weight_of_bit(self) -> Array:
        return self.steps[self.axis_of_bit] * 2.0**self.place_of_bit / 2

    def encode(self, coordinates: Array) -> tuple[Array, Array]:
        """The packed codes, and the coordinates that they stand for."""
        middle = (2.0 ** (self.depths - 1)).astype(np.float32)
        levels = np.floor(coordinates / self.steps + middle).clip(0, 2 * middle - 1)
        bits = levels.astype(np.uint8)[:, self.axis_of_bit] >> self.place_of_bit & 1
        return np.packbits(bits, axis=1), (levels - middle + 0.5) * self.steps


@contextlib.contextmanager
def chunk_pool(threads: int) -> Iterator[ThreadPoolExecutor]:
    """BLAS rounds differently for each thread count, so the threads take whole chunks instead."""
    with threadpool_limits(1), ThreadPoolExecutor(min(threads, _MOST_THREADS)) as pool:
        yield pool


def fit(head: Rows, hidden_states: Array, bits: int, threads: int, advance: Callable[[float], object]) -> Tables:
    """`advance` is told each share of the work as it is done. The result does not depend on `threads`."""
    chunk = max(_CHUNK_VALUES // head.width, 1024)
    every = max(head.tokens // _SAMPLE_ROWS, 1)
    with chunk_pool(threads) as pool:

        def over_rows(work: Callable[[Array], T], every: int, share: float) -> Iterator[T]:
            starts = range(0, head.tokens, chunk * every)
            for result in pool.map(lambda first: work(head.rows(first, chunk * every, every)), starts):
                advance(share / len(starts))
                yield result

        mean_state = hidden_states.mean(0, dtype=np.float64).astype(np.float32)
        root = np.linalg.cholesky(state_covariance(hidden_states)).astype(np.float32)
        mean_row = sum(over_rows(lambda rows: rows.sum(0), every, 0.02)) / np.float32(-(-head.tokens // every))

        # After `root`, a row's length is how far its logit strays, and a code's error is the error in that logit.
        def second_moment(rows: Array) -> Array:
            directions, _ = normalised((rows - mean_row) @ root)
            return directions.T @ directions

        moment = np.asarray(sum(over_rows(second_moment, every, 0.18)), np.float64)
        variances, axes = np.linalg.eigh(moment / max(np.trace(moment), _TINY))
        variances, axes = variances[::-1].clip(min=1e-12), axes[:, ::-1]
        quantiser = Quantiser.sharing(bits, variances)
        onto_axes = (root @ axes).astype(np.float32)

        def encode(rows: Array) -> tuple[Array, ...]:
            directions, lengths = normalised((rows - mean_row) @ onto_axes)
            kept = directions[:, : len(quantiser.steps)]
            packed, decoded = quantiser.encode(kept)
            overlap, square = np.vecdot(decoded, kept), np.vecdot(decoded, decoded)
            # Dividing by the overlap makes the estimate unbiased for a hidden state that points along the row, as one
            # that favours the token does. The floor keeps a row that its code misses from getting a wild estimate.
            scale = lengths / np.maximum(overlap, 0.5 * square)
            return packed, rows @ mean_state, scale, lengths * np.sqrt((1 - overlap**2 / square).clip(min=0))

        packed, prior, scale, spread = map(np.concatenate, zip(*over_rows(encode, 1, 0.8), strict=True))
        state_onto_axes = np.linalg.solve(root.T.astype(np.float64), axes[:, : len(quantiser.steps)]).T

    state_map = state_onto_axes[quantiser.axis_of_bit] * quantiser.weight_of_bit[:, None]
    return Tables(packed, prior, scale, spread, state_map, mean_state, np.asarray(mean_row))


def state_covariance(hidden_states: Array) -> Array:
    """Few hidden states understate the directions that they happened to miss, so it is drawn towards its diagonal."""
    covariance = np.cov(hidden_states, rowvar=False)
    variances = np.diag(covariance) + 1e-6 * np.diag(covariance).mean() + _TINY
    share = hidden_states.shape[1] / (hidden_states.shape[1] + 1.5 * len(hidden_states))
    return (1 - share) * covariance + share * np.diag(variances)


def normalised(rows: Array) -> tuple[Array, Array]:
    lengths = np.sqrt(np.vecdot(rows, rows))
    rows /= np.maximum(lengths, _TINY)[:, None]
    return rows, lengths
