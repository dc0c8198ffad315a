"""Loss on held-out data: per token, per character, and by how often a token was seen in training."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..checkpoint.save import COUNTS_FILE
from ..checkpoint.table import read_counts
from ..corpus.held_out import read_held_out, scored_rows
from ..errors import FrozenVocabError
from ..formats.types import Array, StrPath
from ..location import locate
from ..progress import log, progress
from .scorers import OpenModel


@dataclass(frozen=True)
class Bucket:
    seen: str  # "never", "1-9", "10-99" and so on
    tokens: int
    loss: float


@dataclass(frozen=True)
class Losses:
    tokens: int
    characters: int
    per_token: float
    per_character: float
    by_frequency: tuple[Bucket, ...]


def find_beside(sources: Sequence[str], name: str) -> Path | None:
    """A file that `fv train` left with one of the models."""
    beside = ((path if path.is_dir() else path.parent) / name for path in map(Path, sources) if path.exists())
    return next(filter(Path.is_file, beside), None)


def find_counts(sources: Sequence[str], given: StrPath | None) -> Array | None:
    file = given or find_beside(sources, COUNTS_FILE)
    return read_counts(locate(file)) if file else None


def measure_losses(
    model: OpenModel, data: Sequence[Path], field: str, counts: Array | None, max_tokens: int | None
) -> tuple[Losses, list[Array]]:
    """Also gives the rows, of context + 1 tokens with nothing added, as in the paper. A file's first is not scored."""
    scorer, sequences, left = model.scorer, [], max_tokens
    for path, ids in read_held_out(data, field, scorer.encode_document, [model.end_token], scorer.vocabulary_size):
        ids = (_with_new_words(model, path, ids) if path.suffix == ".npy" else ids)[
            : None if left is None else left + 1
        ]
        if len(ids) > 1:
            sequences.append(ids)
            left = None if left is None else left - len(ids) + 1
    rows, targets = scored_rows(sequences, model.context), [ids[1:] for ids in sequences]
    characters = sum(len(scorer.decode(ids)) for ids in targets)
    if not rows:
        raise FrozenVocabError("The data is empty: there must be at least two tokens to score.")
    scored = [model.scorer.score(row)[0] for row in progress(rows, model.name, unit="row", leave=False)]
    losses = -np.concatenate(scored).astype(np.float64)
    return Losses(
        tokens=len(losses),
        characters=characters,
        per_token=float(losses.mean()),
        per_character=float(losses.sum() / characters) if characters else float("nan"),
        by_frequency=() if counts is None else _buckets(losses, np.concatenate(targets), _fitted(counts, model)),
    ), list(rows)


def _with_new_words(model: OpenModel, path: Path, ids: Array) -> Array:
    """Stored ids hold none of the words that were added since, so such a model splits their text again."""
    counts, scorer = path.with_name(COUNTS_FILE), model.scorer
    if not counts.is_file() or len(read_counts(locate(counts))) >= scorer.vocabulary_size:
        return ids
    log.warning(
        "%s has more words than %s, so it splits that text anew. Compare by loss per character.", model.name, path
    )
    parts = []
    for document in np.split(ids, np.flatnonzero(ids == model.end_token) + 1):
        parts += [*scorer.encode_document([scorer.decode(document)]), document[-1:][document[-1:] == model.end_token]]
    return np.concatenate(parts)


def _fitted(counts: Array, model: OpenModel) -> Array:
    """Added words were never seen."""
    size = model.scorer.vocabulary_size
    if counts[size:].any():
        raise FrozenVocabError(
            f"The token counts cover {len(counts):,} tokens and {model.name} has {size:,}, so they are another "
            "vocabulary's. Evaluate it on its own, or pass its --counts."
        )
    return np.pad(counts[:size], (0, max(0, size - len(counts))))


def _buckets(losses: Array, targets: Array, counts: Array) -> tuple[Bucket, ...]:
    digits = np.searchsorted(10 ** np.arange(19), counts[targets], "right")
    return tuple(
        Bucket(
            seen=f"{10 ** (n - 1):,}-{10**n - 1:,}" if n else "never",
            tokens=int((digits == n).sum()),
            loss=float(losses[digits == n].mean()),
        )
        for n in np.unique(digits).tolist()
    )


def bucket_order(seen: str) -> int:
    return 0 if seen == "never" else int(seen.split("-")[0].replace(",", ""))
