"""Adds words to a trained model, with no training."""

import unicodedata
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from gguf import TokenType

from .checkpoint.load import Hints, load_checkpoint
from .checkpoint.model import EMBEDDING, HEAD, Checkpoint
from .checkpoint.save import COUNTS_FILE, save_array, save_checkpoint
from .checkpoint.table import read_counts
from .checkpoint.tensor import Tensor
from .codes.derive import encode, encode_embedding
from .codes.donor import load_donor
from .errors import FrozenVocabError, listed
from .files import read_text
from .formats.frozen_types import signs
from .formats.limits import MAX_VOCABULARY, check_limit
from .formats.types import Array, StrPath
from .outputs import replacing
from .progress import log
from .tokenizer.pipeline import build_tokenizer
from .tokenizer.vocabulary import SENTENCEPIECE, SPACE, Match, Vocabulary

MAX_WORD_CHARACTERS = 256
MAX_WORD_FILE_BYTES = 100_000_000
_WORDS_AT_A_TIME = 4096

# An 8-bit copy of the right donor flips about 0.3% of the bits; any other model flips half.
_SMALLEST_SHARE_REPRODUCED = 0.99

# Each takes the values of a word's pieces. docs/results.md compares them.
VECTOR_RULES: dict[str, Callable[[Array], Array]] = {
    "mean": lambda vectors: vectors.mean(0),
    "first": lambda vectors: vectors[0],
    "last": lambda vectors: vectors[-1],
}
# These also take the whole vocabulary's lowest prior, which is an unseen token's.
PRIOR_RULES: dict[str, Callable[[Array, float], float]] = {
    "rarest": lambda priors, unseen: priors.min(),
    "unseen": lambda priors, unseen: unseen,
    "product": lambda priors, unseen: priors.sum(),
}


def extend(
    source: StrPath,
    words_file: Path,
    output: Path,
    hints: Hints,
    *,
    donor: StrPath | None,
    verbatim: bool,
    vector: str,
    word_prior: str,
) -> tuple[Checkpoint, int]:
    """Writes the folder, and returns its checkpoint and the number of words added."""
    if output.exists() and (not output.is_dir() or any(output.iterdir())):
        raise FrozenVocabError(f"{output} exists. Name a new or empty folder.")
    words = read_words(words_file, verbatim)
    checkpoint = load_checkpoint(source, hints)
    vocabulary = checkpoint.read_vocabulary()
    check_limit(words_file, "the new vocabulary", len({*vocabulary.tokens, *words}), MAX_VOCABULARY)
    words = _unknown_words(words, vocabulary, words_file)
    if not checkpoint.design.has_codes:
        extended = _with_rows(checkpoint, _pieces(words, vocabulary), vector)
    elif checkpoint.table and checkpoint.table.is_fitted:
        extended = _with_fitted_codes(checkpoint, _pieces(words, vocabulary), vector, word_prior)
    else:
        extended = _with_codes(checkpoint, words, vocabulary, donor, vector, word_prior)
    # Where each fragment of text gets a space, a word is found after that, or one would follow it.
    new_ids = range(len(vocabulary.tokens), len(vocabulary.tokens) + len(words))
    larger = replace(
        vocabulary,
        tokens=vocabulary.tokens + words,
        types=vocabulary.types + [TokenType.USER_DEFINED] * len(words),
        scores=vocabulary.scores and vocabulary.scores + [0.0] * len(words),
        matching=vocabulary.matching | dict.fromkeys(new_ids if vocabulary.add_space_prefix else (), Match.PIECE),
    )
    extended = replace(extended, read_vocabulary=lambda: larger)
    output.parent.mkdir(parents=True, exist_ok=True)
    with replacing(output) as folder:
        folder.mkdir()
        if checkpoint.folder and (counts := checkpoint.folder / COUNTS_FILE).is_file():
            save_array(folder / COUNTS_FILE, np.pad(read_counts(counts, len(vocabulary.tokens)), (0, len(words))))
        save_checkpoint(extended, folder)
    return extended, len(words)


def read_words(path: Path, verbatim: bool) -> list[str]:
    """As tokens: each after a space, the way it stands in running text, unless `verbatim`."""
    check_limit(path, "the size in bytes", path.stat().st_size, MAX_WORD_FILE_BYTES)
    words = []
    # Files that were joined keep a byte-order mark at each seam.
    for number, line in enumerate(read_text(path).replace("\ufeff", "").split("\n"), 1):
        if word := line.strip():
            check_limit(f"{path}, line {number}", "the word's length", len(word), MAX_WORD_CHARACTERS)
            if any(unicodedata.category(character) == "Cc" for character in word):
                raise FrozenVocabError(f"{path}, line {number} holds a tab or control character. Put one word a line.")
            words.append(line if verbatim else " " + word)
    if not words:
        raise FrozenVocabError(f"{path} holds no words.")
    unique = list(dict.fromkeys(words))
    if len(unique) < len(words):
        log.warning("Skipping %d duplicate words in %s.", len(words) - len(unique), path)
    return unique


def _unknown_words(words: list[str], vocabulary: Vocabulary, path: Path) -> list[str]:
    tokens = dict(zip(vocabulary.tokens, vocabulary.types, strict=True))
    known = {
        word: None
        for word, pieces in zip(words, _pieces(words, vocabulary), strict=True)
        if len(pieces) < 2 or word in tokens or tokens.get(word.strip()) == TokenType.CONTROL
    }
    names = listed([repr(word.strip()) for word in known])
    if len(known) == len(words):
        raise FrozenVocabError(f"Every word in {path} is already known as a token ({names}). There is nothing to add.")
    if known:
        log.warning("Skipping %d words that are already known as tokens: %s.", len(known), names)
    if vocabulary.algorithm == SENTENCEPIECE and (marked := [word for word in words if SPACE in word]):
        raise FrozenVocabError(f"{path} holds {marked[0]!r}, but {SPACE} is this tokenizer's mark for a space.")
    return [word for word in words if word not in known]


def _pieces(words: list[str], vocabulary: Vocabulary) -> list[list[int]]:
    # Inside a text, a word gets no space prefixed to it.
    inner = replace(vocabulary, add_space_prefix=False, prefix_scheme=None, json_path=None)
    tokenizer = build_tokenizer(inner if vocabulary.add_space_prefix else vocabulary)
    return [each.ids for some in _batches(words) for each in tokenizer.encode_batch(some, add_special_tokens=False)]


def _batches(items: list[Any]) -> Iterator[list[Any]]:
    return (items[start : start + _WORDS_AT_A_TIME] for start in range(0, len(items), _WORDS_AT_A_TIME))


def _with_rows(checkpoint: Checkpoint, pieces: list[list[int]], vector: str) -> Checkpoint:
    """A learned embedding shares no space with the donor's, so its new rows come from its own."""
    weights = dict(checkpoint.weights)
    for name in weights.keys() & {EMBEDDING, HEAD}:
        old = weights[name].array()
        rows = np.pad(old, ((0, len(pieces)), (0, 0)))
        for row, ids in zip(rows[len(old) :], pieces, strict=True):
            row[:] = VECTOR_RULES[vector](old[ids])
        weights[name] = Tensor.of(rows, name)
    return replace(checkpoint, weights=weights)


def _with_codes(
    checkpoint: Checkpoint, words: list[str], vocabulary: Vocabulary, donor: StrPath | None, vector: str, rule: str
) -> Checkpoint:
    table, prior = checkpoint.table, checkpoint.prior
    assert table is not None and prior is not None
    if table.mean is None or table.axes is None:
        raise FrozenVocabError("The checkpoint does not hold its table's mu and W. Pass the table's .npz as --codes.")
    if donor is None:
        raise FrozenVocabError("A model with frozen codes needs --donor: the model that its codes came from.")
    embedding = load_donor(donor).embedding
    shared = min(embedding.shape[0], len(table.packed))  # words added earlier are past the donor's end
    problem = None
    if embedding.shape[1] != len(table.mean):
        problem = f"it is {embedding.shape[1]} wide, and theirs was {len(table.mean)}"
    elif any(
        kind == TokenType.NORMAL and i not in vocabulary.matching
        for i, kind in enumerate(vocabulary.types[shared:], shared)
    ):
        problem = f"it has only {shared:,} tokens"
    else:
        flipped = encode_embedding(embedding, table.mean, table.axes)[:shared] ^ table.packed[:shared]
        if (share := 1 - np.bitwise_count(flipped).mean() / 8) < _SMALLEST_SHARE_REPRODUCED:
            problem = f"only {share:.1%} of the bits match"
    if problem:
        raise FrozenVocabError(
            f"The donor {donor} does not reproduce the stored codes: {problem}. Pass the model that they came from."
        )

    donors_own = {name: getattr(vocabulary, name)[:shared] for name in ("tokens", "types", "scores")}
    matching = {i: match for i, match in vocabulary.matching.items() if i < shared}
    pieces = _pieces(words, replace(vocabulary, matching=matching, **donors_own))
    vectors = embedding.array()
    parts = (np.stack([VECTOR_RULES[vector](vectors[ids]) for ids in some]) for some in _batches(pieces))
    codes = np.concatenate([encode(part, table.mean, table.axes) for part in parts])
    return _appended(checkpoint, codes, pieces, rule, float(prior[:shared].min()))


def _with_fitted_codes(checkpoint: Checkpoint, pieces: list[list[int]], vector: str, rule: str) -> Checkpoint:
    """No donor is needed: the model's own maps say what a code means."""
    from .freezing.new_codes import nearest_codes

    table, prior = checkpoint.table, checkpoint.prior
    assert table is not None and prior is not None
    parts = (np.stack([VECTOR_RULES[vector](signs(table.packed[ids])) for ids in some]) for some in _batches(pieces))
    return _appended(checkpoint, nearest_codes(checkpoint, parts), pieces, rule, float(prior.min()))


def _appended(checkpoint: Checkpoint, codes: Array, pieces: list[list[int]], rule: str, unseen: float) -> Checkpoint:
    table, prior = checkpoint.table, checkpoint.prior
    assert table is not None and prior is not None
    priors = np.array([PRIOR_RULES[rule](prior[ids], unseen) for ids in pieces], np.float32)
    return replace(
        checkpoint,
        table=replace(table, packed=np.concatenate([table.packed, codes])),
        prior=np.concatenate([prior, priors]),
    )
