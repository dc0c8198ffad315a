"""The tables of a GGUF that `fv freeze` wrote. docs/format.md specifies them."""

import math
from collections.abc import Sequence

import numpy as np

from .frozen_types import FV_CODE, FV_RESIDUAL, signs
from .gguf_file import GgufFile
from .types import Array, round_up

VERSION = 1
VERSION_KEY, FEWEST_ROWS_KEY = "fv-vocabulary.format_version", "fv-vocabulary.fewest_rows"
TABLES = ("token_embd", "output", "per_layer_token_embd")
MOST_DEPTH = 6
CHAIN = FV_RESIDUAL.block_values


def is_frozen(shards: Sequence[GgufFile]) -> bool:
    return VERSION_KEY in shards[0].metadata


def rotate(rows: Array) -> Array:
    """Walsh-Hadamard transforms of runs of columns. Doing it twice gives the rows back."""
    run = rotated_run(rows.shape[-1])
    matrix = np.ones((1, 1), rows.dtype)
    while len(matrix) < run:
        matrix = np.block([[matrix, matrix], [matrix, -matrix]])
    return (rows.reshape(-1, run) @ (matrix / math.sqrt(run))).reshape(rows.shape)


def rotated_run(padded_width: int) -> int:
    return math.gcd(padded_width, 256)


def read_table(file: GgufFile, table: str) -> Array:
    """The float rows that a lookup gives."""

    def part(ending: str, dtype: str) -> Array:
        return file.data(f"{table}.{ending}").view(dtype)

    depths, mean = part("depths", "i1"), part("mean", "<f4")
    tokens, width = len(depths), len(mean)
    padded = round_up(width, CHAIN)
    planes = FV_RESIDUAL.unpack(part("residuals", "u1"), (int(depths.sum()), padded))
    first = np.cumsum(depths) - depths
    path = planes[first].reshape(tokens, -1, CHAIN)
    before, earlier = (np.pad(path, ((0, 0), (0, 0), (back, 0)))[..., :CHAIN] for back in (1, 2))
    index = (before + 2 * (path ^ earlier)).reshape(tokens, padded).astype(np.float32)
    for plane in range(1, MOST_DEPTH):
        index[depths > plane] += planes[first[depths > plane] + plane] << plane + 1
    levels = (2 * index + 1 - 2 ** (depths[:, None] + np.float32(1))).reshape(tokens, -1, 8).swapaxes(1, 2)
    values = levels.reshape(tokens, padded) * part("steps", "<f2")[:tokens, None]
    if f"{table}.codes" not in file.tensors:
        return mean + rotate(values)[:, :width] * part("column_scales", "<f4")

    axes = part("bit_axes", "<i4")
    onto_axes = np.zeros((len(axes), padded), np.float32)
    onto_axes[np.arange(len(axes)), axes] = part("bit_weights", "<f4")
    codes = signs(FV_CODE.unpack(part("codes", "u1"), (tokens, len(axes))))
    values += codes @ rotate(onto_axes) * part("code_scale", "<f2")[:tokens, None]
    return mean + values @ part("map", "<f2").reshape(padded, -1)[:, :width].astype(np.float32)
