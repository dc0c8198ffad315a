"""What the runtime makes of a type of weights. A test holds the list to the kernels' own table."""

from collections.abc import Iterable

from .frozen_types import FROZEN_TYPES

BODIES = dict.fromkeys(("Q2_0", "PQ2_0", "TQ2_0", "PTQ1_0", "TQ1_0"), "ternary") | {"Q1_0": "binary"}
TUNED_TYPES = frozenset(("F32", "F16", "BF16", "Q8_0", "Q5_0", "Q4_0", "IQ4_NL", "Q6_K", "Q5_K", "Q4_K", *BODIES))
FORK_ONLY_TYPES = frozenset(("PQ2_0", "PTQ1_0"))


def kernels_for(types: Iterable[str]) -> dict[str, str]:
    tuned = TUNED_TYPES | {kind.name for kind in FROZEN_TYPES}
    return {name: "tuned" if name in tuned else "ggml" for name in sorted(types)}
