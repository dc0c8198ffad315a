"""The spaces in which a table's rows are rounded: an even error there does the least harm. See docs/freezing.md."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..formats.index_file import MAP_MULTIPLE
from ..formats.residuals import rotate, rotated_run
from ..formats.types import Array
from ..indexing.fit import Quantiser, normalised, state_covariance
from .plan import Table

# Applies a function to each chunk of a sample of the rows.
OverSample = Callable[[Callable[[Array], Any]], Iterator[Any]]

_INPUT_WEIGHT = 1.0
_TINY = 1e-30
_HALF_MAX = float(np.finfo(np.float16).max)


@dataclass(frozen=True)
class Coded:
    residuals: Array  # before the rotation
    tensors: dict[str, Array]  # with an entry for each token


def _mean(over_sample: OverSample, of: Callable[[Array], Array]) -> Array:
    """`of` sums over a chunk's rows."""
    total, count = np.zeros(()), 0
    for part, length in over_sample(lambda rows: (of(rows), len(rows))):
        total, count = total + part, count + length
    return total / count


def _column_sizes(variances: Array) -> Array:
    """Dividing by these leaves the least error after the rotation, which spreads it evenly over the columns."""
    return np.maximum(variances / max(variances.mean(), _TINY), 1e-4) ** 0.25


class LookupSpace:
    """For a table that is only looked up. Every direction matters alike."""

    def __init__(self, table: Table, over_sample: OverSample) -> None:
        self._padding = table.padded_width - table.width
        self._mean = _mean(over_sample, lambda rows: rows.sum(0)).astype(np.float32)
        variances = _mean(over_sample, lambda rows: np.square(rows - self._mean).sum(0))
        self._scales = (_column_sizes(variances) * max(np.sqrt(variances.mean()), _TINY)).astype(np.float32)

    def tensors(self) -> dict[str, Array]:
        return {"mean": self._mean, "column_scales": self._scales}

    def code(self, rows: Array, with_tensors: bool) -> Coded:
        return Coded(np.pad((rows - self._mean) / self._scales, ((0, 0), (0, self._padding))), {})


class HeadSpace:
    """For a head, where an error counts as far as it moves logits. If it is tied, it counts as an input's too."""

    def __init__(self, table: Table, over_sample: OverSample, states: Array, is_tied: bool) -> None:
        self._mean = _mean(over_sample, lambda rows: rows.sum(0)).astype(np.float32)
        self._mean_state = states.mean(0, dtype=np.float64).astype(np.float32)
        covariance = state_covariance(states)
        typical = np.exp(np.linalg.slogdet(covariance).logabsdet / table.width)  # a mean would follow one or two axes
        root = np.linalg.cholesky(covariance / typical + is_tied * _INPUT_WEIGHT * np.eye(table.width))
        onto_axes = root @ self._find_axes(over_sample, root.astype(np.float32), table.code_bits)
        length, sizes = self._measure_residuals(over_sample, onto_axes.astype(np.float32))

        # Axes are dealt among the rotation's runs, so that each has large ones and small ones.
        run = rotated_run(table.padded_width)
        places = np.arange(table.padded_width).reshape(-1, run).T.ravel()[: table.width]
        from_places = np.zeros((table.padded_width, table.width))
        from_places[places] = np.linalg.inv(onto_axes) * sizes[:, None]

        # The map and the steps are halves, so they share the rows' scale.
        unit = np.sqrt(length / np.sqrt(table.width * np.mean(np.square(from_places))))
        self._map = rotate(from_places.T * unit).T.astype("<f2")
        from_places = rotate(self._map.T.astype(np.float64)).T
        self._onto_places = np.linalg.solve(from_places.T @ from_places, from_places.T).astype(np.float32)
        self._onto_logits = (from_places @ np.linalg.cholesky(covariance)).astype(np.float32)

        self._sizes = np.zeros(table.padded_width, np.float32)
        self._sizes[places] = sizes * unit / length
        self._coded_places = places[: len(self._quantiser.steps)]

    def _find_axes(self, over_sample: OverSample, root: Array, bits: int) -> Array:
        def second_moment(rows: Array) -> Array:
            directions, _ = normalised((rows - self._mean) @ root)
            return directions.T @ directions

        variances, axes = np.linalg.eigh(_mean(over_sample, second_moment))
        self._quantiser = Quantiser.sharing(bits, variances[::-1].clip(min=1e-12))
        return axes[:, ::-1]

    def _measure_residuals(self, over_sample: OverSample, onto_axes: Array) -> tuple[float, Array]:
        """The rows' mean length, and what each axis is divided by."""

        def lengths_and_squares(rows: Array) -> Array:
            directions, lengths = normalised((rows - self._mean) @ onto_axes)
            kept = directions[:, : len(self._quantiser.steps)]
            _, decoded = self._quantiser.encode(kept)
            kept -= decoded * (np.vecdot(decoded, kept) / np.vecdot(decoded, decoded))[:, None]
            return np.append(lengths.sum(), np.square(directions).sum(0))

        found = _mean(over_sample, lengths_and_squares)
        return max(float(found[0]), _TINY), _column_sizes(found[1:])

    def tensors(self) -> dict[str, Array]:
        places = self._coded_places[self._quantiser.axis_of_bit]
        return {
            "mean": self._mean,
            "mean_state": self._mean_state,
            "map": np.pad(self._map, ((0, 0), (0, -self._map.shape[1] % MAP_MULTIPLE))),
            "bit_axes": places.astype("<i4"),
            "bit_weights": (self._quantiser.weight_of_bit / self._sizes[places]).astype("<f4"),
        }

    def code(self, rows: Array, with_tensors: bool) -> Coded:
        values = (rows - self._mean) @ self._onto_places
        directions, lengths = normalised(values * self._sizes)
        kept = directions[:, self._coded_places]
        packed, decoded = self._quantiser.encode(kept)
        overlap, square = np.vecdot(decoded, kept), np.vecdot(decoded, decoded)
        code_scale = (lengths * overlap / square).astype("<f2")

        on_places = np.zeros_like(values)
        on_places[:, self._coded_places] = decoded / self._sizes[self._coded_places]
        residuals = values - on_places * code_scale.astype(np.float32)[:, None]
        if not with_tensors:
            return Coded(residuals, {})

        # Estimates are made as an index makes them, where length measures a logit alone.
        directions, lengths = normalised(values @ self._onto_logits)
        coded = on_places @ self._onto_logits
        overlap, square = np.vecdot(coded, directions), np.maximum(np.vecdot(coded, coded), _TINY)
        least_overlap = 0.5 * square * code_scale / np.maximum(lengths, _TINY) + _TINY
        tensors = {
            "codes": packed,
            "code_scale": code_scale,
            "estimate_scale": (lengths / np.maximum(overlap, least_overlap)).clip(max=_HALF_MAX).astype("<f2"),
            "spread": (lengths * np.sqrt((1 - overlap**2 / square).clip(min=0))).clip(max=_HALF_MAX).astype("<f2"),
            "prior": (rows @ self._mean_state).astype("<f4"),
        }
        return Coded(residuals, tensors)
