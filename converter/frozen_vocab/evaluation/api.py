"""Evaluating, as the package offers it."""

import importlib.util
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from ..checkpoint.load import Hints
from ..checkpoint.save import VALIDATION_FILE
from ..corpus.documents import as_paths
from ..errors import FrozenVocabError
from ..files import read_json
from ..formats.model_names import names_gguf
from ..formats.types import StrPath
from ..progress import log
from .losses import Losses, find_beside, find_counts, measure_losses
from .scorers import open_model


@dataclass(frozen=True)
class Evaluation:
    model: str
    arm: str | None
    runtime: str  # "PyTorch" or "llama.cpp"
    loss: Losses | None  # None if there was no data
    tasks: dict[str, dict[str, float]]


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
    for source in sources:
        names_gguf(source)  # a mistyped name should not wait for the models before it
    if not files and not tasks:
        if not (held_out := find_beside(sources, VALIDATION_FILE)):
            raise FrozenVocabError("Say what to evaluate on: pass --data or --tasks.")
        log.info("Evaluating on %s", held_out)
        files = [held_out]
    if not context and (record := find_beside(sources, "training.json")):
        context = read_json(record).get("context")
    if threads:
        torch.set_num_threads(threads)
    suite = _load_tasks(tasks, Path(task_folder) if task_folder else None) if tasks else None
    seen = find_counts(sources, counts)
    if files and seen is None:
        log.info("Pass --counts for the loss by how often a token was seen in training.")
    results = []
    for source in sources:
        with open_model(source, Hints(arm, config, tokenizer, codes, prior), context, threads) as model:
            losses = measure_losses(model, files, text_field, seen, max_tokens) if files else None
            results.append(
                Evaluation(source, model.arm, model.runtime, losses, suite.run(model, limit) if suite else {})
            )
    return results


def _load_tasks(names: str, folder: Path | None) -> Any:
    if not importlib.util.find_spec("lm_eval"):
        raise FrozenVocabError("--tasks needs lm-eval. Install it with `pip install lm-eval`.")
    from .tasks import Tasks

    return Tasks(names, folder)
