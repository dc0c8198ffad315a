"""The code table: 64 tokens interleaved byte by byte. Codes are packed highest bit first, with 1 for +1."""

import numpy as np

from .types import Array, round_up

GROUP_TOKENS = 64


def interleave(packed: Array) -> Array:
    tokens, code_bytes = packed.shape
    padded = np.pad(packed, ((0, round_up(tokens, GROUP_TOKENS) - tokens), (0, 0)))
    return padded.reshape(-1, 4, 16, code_bytes).transpose(0, 3, 2, 1).ravel()


def deinterleave(data: Array, tokens: int, bits: int) -> Array:
    return data.reshape(-1, bits // 8, 16, 4).transpose(0, 3, 2, 1).reshape(-1, bits // 8)[:tokens]


def signs(packed: Array) -> Array:
    return np.unpackbits(packed, axis=1).view(np.int8) * 2 - 1
