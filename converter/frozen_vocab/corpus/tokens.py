"""Documents and shards as token ids, in memory that does not grow with them."""

import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
from tokenizers import Encoding, Tokenizer

from ..building.source import cache_folder
from ..errors import FrozenVocabError, reading
from ..files import check_readable
from ..formats.types import Array
from .documents import Document, documents

_CHARACTERS_AT_A_TIME = 50_000
_OVERLAP = 1000  # on each side of a cut; no tokenizer looks so far, unless a word is as long
_IDS_AT_A_TIME = 1 << 22

Encoder = Callable[[Document], Iterable[Array]]


def encode_document(document: Document, tokenizer: Tokenizer) -> Iterator[Array]:
    """The ids that the whole would get. Each window begins before the cut that ended the last, and skips up to it."""
    text, cut, seam = "", 0, None
    size = _CHARACTERS_AT_A_TIME
    for part in document:
        for start in range(0, len(part), size):
            text += part[start : start + size]
            if len(text) >= size:
                text, encoding, first = _resumed(text, cut, seam, tokenizer)
                last, cut = _token_at(encoding, len(text) - _OVERLAP)
                yield np.array(encoding.ids[first:last], np.int32)
                kept = _token_at(encoding, cut - _OVERLAP)[1]
                text, cut, seam = text[kept:], cut - kept, encoding.ids[last]
    _, encoding, first = _resumed(text, cut, seam, tokenizer)
    yield np.array(encoding.ids[first:], np.int32)


def _token_at(encoding: Encoding, position: int) -> tuple[int, int]:
    """The last token that starts a character at or before `position`, and where."""
    while position > 0:
        token = encoding.char_to_token(position)
        span = None if token is None else encoding.token_to_chars(token)
        if token is not None and span and span[0] == position:
            return token, position
        position = span[0] if span else position - 1
    return 0, 0


def _resumed(text: str, cut: int, seam: int | None, tokenizer: Tokenizer) -> tuple[str, Encoding, int]:
    encoding = tokenizer.encode(text, add_special_tokens=False)
    first, position = _token_at(encoding, cut)
    if seam is None or (position == cut and encoding.ids[first] == seam):
        return text, encoding, first
    return text[cut:], tokenizer.encode(text[cut:], add_special_tokens=False), 0  # the cut fell inside so long a word


def encode_file(path: Path, field: str, encode: Encoder, separator: Sequence[int]) -> Iterator[Array]:
    """With `separator` between its documents. Blank ones are left out."""
    before: Sequence[int] = ()
    for document in documents(path, field):
        parts = iter(document)
        if (opening := next(parts, "")).strip() or (opening := opening + next(parts, "")).strip():
            yield np.array(before, np.int32)
            yield from encode(part for some in ([opening], parts) for part in some)
            before = separator


def gathered(parts: Iterable[Array]) -> Array:
    """Past a few million ids they lie in a file, which goes when they do."""
    with tempfile.SpooledTemporaryFile(4 * _IDS_AT_A_TIME, dir=str(cache_folder())) as file:
        size = sum(file.write(part.astype(np.int32).tobytes()) for part in parts)
        file.seek(0)
        return np.frombuffer(file.read(), np.int32) if size <= 4 * _IDS_AT_A_TIME else np.memmap(file, np.int32, "r")


def read_shard(path: Path, vocabulary_size: int) -> Array:
    check_readable(path)
    with reading(path, "a numpy array"):
        ids = np.load(path, mmap_mode="r")
    if ids.dtype.kind not in "iu" or ids.ndim != 1:
        raise FrozenVocabError(f"{path} holds {ids.dtype} {list(ids.shape)}, not a flat stream of token ids.")
    for chunk in chunks_of(ids):
        if len(outside := chunk[(chunk < 0) | (chunk >= vocabulary_size)]):
            raise FrozenVocabError(
                f"{path} holds the token id {outside[0]}, outside the vocabulary of {vocabulary_size:,}. "
                "It was made with another tokenizer."
            )
    return ids


def chunks_of(ids: Array) -> Iterator[Array]:
    return (ids[start : start + _IDS_AT_A_TIME] for start in range(0, len(ids), _IDS_AT_A_TIME))
