"""Loss on held-out data: per token, per character, and by how often a token was seen in training."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..checkpoint.save import COUNTS_FILE
from ..checkpoint.table import read_counts
from ..errors import FrozenVocabError
from ..formats.types import Array
from ..location import locate
from ..progress import progress
from ..training.corpus import data_files, read_document, read_shard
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


def find_counts(sources: Sequence[str], given: str | None) -> Array | None:
    file = given or find_beside(sources, COUNTS_FILE)
    return read_counts(locate(file)) if file else None


def measure_losses(model: OpenModel, data: Sequence[Path], counts: Array | None, max_tokens: int | None) -> Losses:
    """Over rows of context + 1 tokens with nothing added, as in the paper. A file's first token is not scored."""
    rows: list[Array] = []
    targets, characters, left = [], 0, max_tokens
    for path in data_files(data):
        ids = _read_tokens(model, path)[: None if left is None else left + 1]
        if len(ids) > 1:
            rows += [ids[start : start + model.context + 1] for start in range(0, len(ids) - 1, model.context)]
            targets.append(ids[1:])
            characters += len(model.scorer.decode(ids[1:]))
            left = None if left is None else left - len(ids) + 1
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
    )


def _read_tokens(model: OpenModel, path: Path) -> Array:
    if path.suffix == ".npy":
        return read_shard(path, model.scorer.vocabulary_size)
    return model.scorer.encode(read_document(path))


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
