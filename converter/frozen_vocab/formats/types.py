"""The numbers that identify our files. docs/format.md specifies them; the bytes under an id never change."""

from enum import IntEnum
from typing import Any, TypeAlias

from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]

ARCHITECTURE = "frozen-gemma3"
FORMAT_VERSION = 1
ALIGNMENT = 64
LEFTMOST_ADDED_TOKENS = "tokenizer.ggml.leftmost_added_tokens"

# A layer's matrices, in the order of the file's ternary scales.
MATRICES = ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down")


class FrozenType(IntEnum):
    FV_CODE = 290
    FV_T2 = 291
    FV_T1 = 292


# Values in a block, and its bytes.
BLOCK_SIZES = {FrozenType.FV_CODE: (8, 1), FrozenType.FV_T2: (64, 16), FrozenType.FV_T1: (64, 13)}


class NewerType(IntEnum):
    """Types of the pinned llama.cpp that releases of the gguf package may lack."""

    Q2_0 = 42
    F8_E4M3 = 43


NEWER_BLOCK_SIZES = {NewerType.Q2_0: (64, 18), NewerType.F8_E4M3: (1, 1)}

TERNARY_TYPES = {"2bit": FrozenType.FV_T2, "1.6bit": FrozenType.FV_T1}


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple
