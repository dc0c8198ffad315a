"""The names and numbers that identify our model files. docs/format.md specifies them."""

import os
from typing import Any, TypeAlias

from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
StrPath: TypeAlias = str | os.PathLike[str]

PREFIX = "fv"  # of our own keys
FORMAT_VERSION = 2
ALIGNMENT = 64

# A layer's matrices, in the order of the file's ternary scales.
MATRICES = ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down")


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple
