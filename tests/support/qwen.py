"""Small seeded models in the shapes of the Qwen and Bonsai files."""

from dataclasses import replace

from frozen_vocab.benchmark.qwen import QwenShape
from frozen_vocab.formats.ggml_types import GGML_TYPES

KINDS = {kind.name: kind for kind in GGML_TYPES.values()}
LOW_BITS = ["Q1_0", "Q2_0", "PQ2_0", "PTQ1_0", "TQ1_0", "TQ2_0"]
# The vocabulary is no multiple of a strip, and the heads fill no bundle of queries.
BONSAI = QwenShape(2, 256, 512, heads=6, kv_heads=2, head_size=128, tokens=1003)
SHAPES = {
    "qwen3": BONSAI,
    "qwen35": replace(BONSAI, layers=4, delta_heads=4, delta_size=64, hadamard_size=128),
    "qwen3moe": replace(BONSAI, feed_forward=256, experts=5),
}
