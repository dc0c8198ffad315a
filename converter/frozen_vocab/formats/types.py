"""The names and numbers that identify our model files. docs/format.md specifies them."""

import os
from typing import Any, TypeAlias

from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
StrPath: TypeAlias = str | os.PathLike[str]

# The first holds any model. The second holds arms B and C of Gemma 3, and is all that older builds read.
ARCHITECTURE, PAPER_ARCHITECTURE = "fv-model", "frozen-gemma3"
FORMAT_VERSION = 1
ALIGNMENT = 64

# A layer's matrices, in the order of the file's ternary scales.
MATRICES = ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down")


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple
