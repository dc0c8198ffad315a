"""Evaluating, as the package offers it."""

import importlib.util
import os
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from ..checkpoint.load import Hints
from ..checkpoint.save import VALIDATION_FILE
from ..corpus.documents import as_paths, usual_text
from ..errors import FrozenVocabError
from ..files import read_json
from ..formats.model_names import names_gguf, open_gguf
from ..formats.types import Array, StrPath
from ..machine import default_threads
from ..progress import log
from .losses import Losses, find_beside, find_counts, measure_losses
from .scorers import open_model
from .types import divergence, speeds


@dataclass(frozen=True)
class Evaluation:
    model: str
    arm: str | None
    runtime: str  # "PyTorch" or "llama.cpp"
    loss: Losses | None  # None if there was no data
    tasks: dict[str, dict[str, float]]

    # Where several GGUFs are compared:
    size: int | None = None  # in bytes
    speed: float | None = None  # tokens a second in decoding
    kl_from_first: float | None = None  # in nats; None if the vocabularies differ


def evaluate(
    models: StrPath | Sequence[StrPath],
    *,
    data: StrPath | Sequence[StrPath] = (),
    text_field: str = "text",
    counts: StrPath | None = None,
    context: int | None = None,
    max_tokens: int | None = None,
    tasks: str | None = None,
    task_folder: StrPath | None = None,
    limit: int | None = None,
    threads: int | None = None,
    arm: str | None = None,
    config: StrPath | None = None,
    tokenizer: StrPath | None = None,
    codes: StrPath | None = None,
    prior: StrPath | None = None,
) -> list[Evaluation]:
    """Scores checkpoints or GGUFs, and gives a result for each. The arguments are `fv eval`'s."""
    sources = [os.fspath(model) for model in ([models] if isinstance(models, str | os.PathLike) else models)]
    files = as_paths(data)
    # A mistyped name should not wait for the models before it.
    compares_types = all(list(map(names_gguf, sources))) and len(sources) > 1
    if not files and not tasks and (held_out := find_beside(sources, VALIDATION_FILE)):
        log.info("Evaluating on %s", held_out)
        files = [held_out]
    if not files and not tasks and not compares_types:
        raise FrozenVocabError("Say what to evaluate on: pass --data or --tasks.")
    if not context and (record := find_beside(sources, "training.json")):
        context = read_json(record).get("context")
    if threads:
        torch.set_num_threads(threads)
    suite = _load_tasks(tasks, Path(task_folder) if task_folder else None) if tasks else None
    seen = find_counts(sources, counts)
    if files and seen is None:
        log.info("Pass --counts for the loss by how often a token was seen in training.")
    results, first_rows = [], list[Array]()
    with tempfile.TemporaryDirectory() as folder:
        if not files and not tasks:
            log.info("Evaluating on two pages of Python's manual. Pass --data for text of your own.")
            (files := [Path(folder, "text.txt")])[0].write_text(usual_text(), "utf-8")
        for source in sources:
            with open_model(source, Hints(arm, config, tokenizer, codes, prior), context, threads) as model:
                losses, rows = measure_losses(model, files, text_field, seen, max_tokens) if files else (None, [])
                first_rows = first_rows or rows
                scores = suite.run(model, limit) if suite else {}
                results.append(Evaluation(source, model.arm, model.runtime, losses, scores))
    return _with_comparison(results, first_rows, threads) if compares_types else results


def _with_comparison(results: list[Evaluation], rows: list[Array], threads: int | None) -> list[Evaluation]:
    models = [open_gguf(result.model) for result in results]
    first, *others = paths = [shards[0].path for shards in models]
    distances = [0.0 if rows else None, *(divergence(first, path, rows, threads) if rows else None for path in others)]
    return [
        replace(result, size=sum(shard.size for shard in shards), speed=speed, kl_from_first=distance)
        for result, shards, speed, distance in zip(
            results, models, speeds(paths, threads or default_threads()), distances, strict=True
        )
    ]


def _load_tasks(names: str, folder: Path | None) -> Any:
    if not importlib.util.find_spec("lm_eval"):
        raise FrozenVocabError("--tasks needs lm-eval. Install it with `pip install lm-eval`.")
    from .tasks import Tasks

    return Tasks(names, folder)
