"""Shapes and schedules to train with. The paper gives no learning rates; docs/training.md says how these were found."""

from dataclasses import dataclass

from ..checkpoint.config import PAPER, BodyConfig


@dataclass(frozen=True)
class Preset:
    config: BodyConfig
    steps: int
    batch_size: int  # in rows


SMALL = BodyConfig(
    family="gemma3",
    width=128,
    feed_forward=384,
    heads=4,
    kv_heads=1,
    head_size=32,
    windowed=(True, True, True, False),
    window=64,
    context=128,
    query_scalar=32,
)

PRESETS = {"small": Preset(SMALL, steps=1000, batch_size=8), "paper": Preset(PAPER, steps=7820, batch_size=256)}

_SMALL_LEARNING_RATES = {"A": 3e-3, "B": 3e-3, "C": 6e-3}


def default_learning_rate(arm: str, width: int) -> float:
    """Adam's best rate falls about in proportion to a model's width."""
    return _SMALL_LEARNING_RATES[arm] * SMALL.width / max(width, SMALL.width)
