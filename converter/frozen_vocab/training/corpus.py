"""Text files and token shards as rows of tokens, and the order in which training meets them."""

import functools
import hashlib
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

from ..errors import FrozenVocabError, reading
from ..files import check_readable, read_text
from ..formats.types import Array

MAX_TEXT_BYTES = 1_000_000_000  # a text file is read whole; larger corpora come as shards

_TEXT_SUFFIXES = (".txt", ".md", ".rst")
_CHARACTERS_AT_A_TIME = 50_000
_IDS_AT_A_TIME = 1 << 24
_HELD_OUT_SHARE = 0.05
_MOST_HELD_OUT = 65_536


def data_files(paths: Sequence[Path]) -> list[Path]:
    """A folder stands for the text files under it."""
    files = []
    for path in paths:
        found = sorted(p for p in path.rglob("*") if p.suffix in _TEXT_SUFFIXES) if path.is_dir() else [path]
        if not found:
            raise FrozenVocabError(f"{path} holds no {', '.join(_TEXT_SUFFIXES)} files. Name .npy shards one by one.")
        files += found
    return files


def read_document(path: Path) -> str:
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise FrozenVocabError(f"{path} is past the limit of {MAX_TEXT_BYTES:,} bytes for a text file. Split it.")
    return read_text(path)


def read_shard(path: Path, vocabulary_size: int) -> Array:
    check_readable(path)
    with reading(path, "a numpy array"):
        ids = np.load(path, mmap_mode="r")
    if ids.dtype.kind not in "iu" or ids.ndim != 1:
        raise FrozenVocabError(f"{path} holds {ids.dtype} {list(ids.shape)}, not a flat stream of token ids.")
    for chunk in _chunks(ids):
        if len(outside := chunk[(chunk < 0) | (chunk >= vocabulary_size)]):
            raise FrozenVocabError(
                f"{path} holds the token id {outside[0]}, outside the vocabulary of {vocabulary_size:,}. "
                "It was made with another tokenizer."
            )
    return ids


def read_streams(paths: Sequence[Path], tokenizer: Tokenizer, separator: Sequence[int]) -> list[Array]:
    """Each shard is a stream; the text files make one more, with `separator` after each."""
    files = data_files(paths)
    streams = [read_shard(path, tokenizer.get_vocab_size()) for path in files if path.suffix == ".npy"]
    parts = []
    for path in files:
        if path.suffix != ".npy" and (text := read_document(path)).strip():
            parts += [*encode_text(text, tokenizer), np.array(separator, np.int32)]
    return streams + ([np.concatenate(parts)] if parts else [])


def encode_text(text: str, tokenizer: Tokenizer) -> Iterator[Array]:
    """In pieces, which bounds memory, cut between a word and a line end, where no token crosses."""
    start = 0
    while start < len(text):
        cut = re.compile(r"(?<=[^\W_])\n").search(text, start + _CHARACTERS_AT_A_TIME)
        end = cut.start() if cut else len(text)
        yield np.array(tokenizer.encode(text[start:end], add_special_tokens=False).ids, np.int32)
        start = end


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


def _chunks(ids: Array) -> Iterator[Array]:
    return (ids[start : start + _IDS_AT_A_TIME] for start in range(0, len(ids), _IDS_AT_A_TIME))


class Rows:
    """Rows of `context` + 1 tokens, each starting on the last token of the one before."""

    def __init__(self, streams: list[Array], context: int, what: str) -> None:
        self.streams, self.context = streams, context
        self._firsts = np.cumsum([0, *(max(len(stream) - 1, 0) // context for stream in streams)])
        if not len(self):
            raise FrozenVocabError(f"The {what} data is empty, or shorter than one row of {context + 1:,} tokens.")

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
            for chunk in _chunks(stream):
                counts += np.bincount(ids := chunk.astype(np.int32), minlength=vocabulary_size)
                digest.update(ids.data)
        return counts, digest.hexdigest()


@functools.lru_cache(maxsize=1)
def _shuffled(seed: int, epoch: int, count: int) -> Array:
    return np.random.default_rng([seed, epoch]).permutation(count)
