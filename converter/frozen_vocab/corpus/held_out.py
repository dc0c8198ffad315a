"""Held-out data. Training and `fv eval` both cut it into rows here, so they report the same loss."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from ..checkpoint.save import VALIDATION_FILE, save_array
from ..formats.types import Array
from .documents import data_files
from .tokens import Encoder, encode_file, gathered, read_shard

_STARTS_FILE = "validation_starts.npy"  # where each file after the first begins


def read_held_out(
    paths: Sequence[Path], field: str, encode: Encoder, separator: Sequence[int], vocabulary_size: int
) -> Iterator[tuple[Path, Array]]:
    """A sequence for each file."""
    for path in data_files(paths, held_out=True):
        if path.suffix != ".npy":
            yield path, gathered(encode_file(path, field, encode, separator))
            continue
        starts = path.with_name(_STARTS_FILE)
        cuts = np.load(starts) if path.name == VALIDATION_FILE and starts.is_file() else []
        yield from ((path, ids) for ids in np.split(read_shard(path, vocabulary_size), cuts))


def save_held_out(folder: Path, sequences: Sequence[Array]) -> None:
    save_array(folder / VALIDATION_FILE, np.concatenate(sequences).astype(np.int32))
    (folder / _STARTS_FILE).unlink(missing_ok=True)
    if len(sequences) > 1:
        save_array(folder / _STARTS_FILE, np.cumsum([len(ids) for ids in sequences[:-1]]))


def scored_rows(sequences: Sequence[Array], context: int) -> list[Array]:
    """Every token but a sequence's first is the target of exactly one, so its last row may be short."""
    return [ids[start : start + context + 1] for ids in sequences for start in range(0, len(ids) - 1, context)]
