"""RoPE scaling. Each kind divides the frequencies by fixed numbers."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from ..formats.limits import MAX_CONTEXT
from ..formats.types import Array
from .settings import Settings


@dataclass(frozen=True)
class RopeScaling:
    """Under transformers' names. `linear` has only a factor."""

    rope_type: str
    factor: float
    low_freq_factor: float = 0
    high_freq_factor: float = 0
    original_max_position_embeddings: int = 0

    def divisors(self, base: float, head_size: int) -> Array:
        if self.rope_type == "linear":
            return np.full(head_size // 2, self.factor, np.float32)
        # A pair that rotates often within the trained context is left alone, and a slow one takes the whole factor.
        rotations = (
            self.original_max_position_embeddings * base ** (-np.arange(0, head_size, 2) / head_size) / (2 * np.pi)
        )
        kept = np.interp(rotations, (self.low_freq_factor, self.high_freq_factor), (0, 1))
        return (1 / (kept + (1 - kept) / self.factor)).astype(np.float32)


def read_rope(options: Settings, base: float, context: int) -> tuple[float, RopeScaling | None]:
    """`base` serves if the options name none."""
    base, key = options.positive("rope_theta", base), "rope_type" if options.get("rope_type") else "type"
    options.require("partial_rotary_factor", 1)
    options.require(key, "default", "linear", "llama3")
    if options.get(key) == "linear":
        return base, RopeScaling("linear", options.positive("factor"))
    if options.get(key) == "llama3":
        factor, low, high = map(options.positive, ("factor", "low_freq_factor", "high_freq_factor"))
        if high <= low:
            options.refuse("high_freq_factor must be above low_freq_factor")
        trained = options.count("original_max_position_embeddings", MAX_CONTEXT, context)
        return base, RopeScaling("llama3", factor, low, high, trained)
    return base, None


def rope_json(base: float, scaling: RopeScaling | None) -> dict[str, Any]:
    options = {key: value for key, value in asdict(scaling).items() if value} if scaling else {"rope_type": "default"}
    return options | {"rope_theta": base}
