"""A corpus as rows of tokens, and the order in which training meets them."""

import functools
import hashlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from ..errors import FrozenVocabError
from ..formats.types import Array
from ..progress import progress
from .documents import data_files
from .tokens import Encoder, chunks_of, encode_file, gathered, read_shard

_HELD_OUT_SHARE = 0.05
_MOST_HELD_OUT = 65_536


def read_streams(
    paths: Sequence[Path], field: str, encode: Encoder, separator: Sequence[int], vocabulary_size: int
) -> list[Array]:
    """Each shard is a stream; the documents make one more, with `separator` after each."""
    files = data_files(paths)

    def parts() -> Iterator[Array]:
        with progress(None, "Tokenising", unit="token", unit_scale=True, leave=False, delay=2) as bar:
            for path in (path for path in files if path.suffix != ".npy"):
                part = None
                for part in encode_file(path, field, encode, separator):
                    bar.update(len(part))
                    yield part
                if part is not None:
                    yield np.array(separator, np.int32)

    streams = [read_shard(path, vocabulary_size) for path in files if path.suffix == ".npy"]
    return streams + ([text] if len(text := gathered(parts())) else [])


def hold_out(streams: list[Array], context: int) -> tuple[list[Array], list[Array]]:
    """Splits off the corpus's end for validation."""
    total = sum(map(len, streams))
    wanted = max(context + 1, min(int(total * _HELD_OUT_SHARE), _MOST_HELD_OUT))
    if total < wanted + context + 1:
        raise FrozenVocabError(
            f"The corpus {f'has only {total:,} tokens' if total else 'is empty'}; training and validating on rows of "
            f"{context:,} needs at least {2 * context + 2:,}. Give more text."
        )
    cuts = [max(0, total - wanted - before) for before in np.cumsum([0, *map(len, streams)])[:-1]]
    pairs = list(zip(streams, cuts, strict=True))
    return [stream[:cut] for stream, cut in pairs], [np.concatenate([stream[cut:] for stream, cut in pairs])]


class Rows:
    """Rows of `context` + 1 tokens, each starting on the last token of the one before."""

    def __init__(self, streams: list[Array], context: int) -> None:
        self.streams, self.context = streams, context
        self._firsts = np.cumsum([0, *(max(len(stream) - 1, 0) // context for stream in streams)])
        if not len(self):
            raise FrozenVocabError(f"The training data is empty, or shorter than one row of {context + 1:,} tokens.")

    def __len__(self) -> int:
        return int(self._firsts[-1])

    def take(self, indices: Array) -> Array:
        rows = np.empty((len(indices), self.context + 1), np.int64)
        for row, index in zip(rows, indices, strict=True):
            stream = np.searchsorted(self._firsts, index, "right") - 1
            start = (index - self._firsts[stream]) * self.context
            row[:] = self.streams[stream][start : start + len(row)]
        return rows

    def batch(self, seed: int, step: int, size: int) -> Array:
        """Row numbers that depend on nothing else, so that all arms, and a resumed run, see the same ones."""
        epochs_and_places = (divmod(n, len(self)) for n in range(step * size, (step + 1) * size))
        return np.array([_shuffled(seed, epoch, len(self))[place] for epoch, place in epochs_and_places])

    def counts_and_digest(self, vocabulary_size: int) -> tuple[Array, str]:
        counts, digest = np.zeros(vocabulary_size, np.int64), hashlib.sha256()
        for stream in self.streams:
            for chunk in chunks_of(stream):
                counts += np.bincount(ids := chunk.astype(np.int32), minlength=vocabulary_size)
                digest.update(ids.data)
        return counts, digest.hexdigest()


@functools.lru_cache(maxsize=1)
def _shuffled(seed: int, epoch: int, count: int) -> Array:
    return np.random.default_rng([seed, epoch]).permutation(count)
