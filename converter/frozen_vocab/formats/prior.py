"""The prior, stored as `value * step + offset`."""

from typing import NamedTuple

import numpy as np

from .frozen_types import FV_CODE
from .types import Array, round_up

# Within this range 16 bits are right to 0.001 nats. f16 would be off by 0.008 on the rarest tokens.
WIDEST_16_BIT_RANGE = 128.0


class StoredPrior(NamedTuple):
    values: Array
    step: float
    offset: float


def encode(prior: Array) -> StoredPrior:
    padding = (0, round_up(len(prior), FV_CODE.row_multiple) - len(prior))
    low, high = float(prior.min()), float(prior.max())
    if high - low > WIDEST_16_BIT_RANGE:
        return StoredPrior(np.pad(prior.astype("<f4"), padding), 1.0, 0.0)
    step, offset = float(np.float32(max(high - low, 1e-3) / 65534)), float(np.float32((high + low) / 2))
    values = np.rint((prior.astype(np.float64) - offset) / step).clip(-32767, 32767)
    return StoredPrior(np.pad(values.astype("<i2"), padding), step, offset)


def decode(stored: StoredPrior) -> Array:
    return stored.values.astype(np.float32) * np.float32(stored.step) + np.float32(stored.offset)


def from_counts(counts: Array) -> Array:
    return np.log((counts + 1.0) / (counts.sum(dtype=np.float64) + len(counts))).astype(np.float32)
