"""Shapes and schedules to train with. The paper gives no learning rates; docs/training.md says how these were found."""

from dataclasses import dataclass

from ..design.config import BodyConfig
from ..design.design import ARMS, Design
from ..design.paper import PAPER


@dataclass(frozen=True)
class Preset:
    config: BodyConfig
    steps: int
    batch_size: int  # in rows


SMALL = BodyConfig(
    family=PAPER.family,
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

# The best in a sweep at the small shape.
_SWEPT_RATES = {"A": 1e-1, "B": 3e-2, "C": 3e-2}
_SWEPT_STEPS = 200
_CONTINUING_SHARE, _REFITTING_SHARE = 0.01, 0.1

# For a start that is close to its goal: each tensor's rate is this share of its own root mean square.
RELATIVE_RATES = {"A": 5e-4, "B": 5e-4, "C": 5e-3}


def default_learning_rate(arm: str, width: int, steps: int, source: Design | None) -> float:
    """Lower for wider models, longer runs and trained weights, by the usual rules of thumb for Adam."""
    rate = _SWEPT_RATES[arm] * min(1, SMALL.width / width) * min(1, _SWEPT_STEPS / steps) ** 0.5
    if source is None:
        return rate
    return rate * (_CONTINUING_SHARE if source == ARMS[arm] else _REFITTING_SHARE)
