"""Training, as the package offers it."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch

from ..corpus.documents import as_paths
from ..errors import FrozenVocabError
from ..formats.types import StrPath
from .loop import Schedule, run_plan
from .plan import make_plan
from .run_folder import stored_settings


@dataclass(frozen=True)
class TrainingResult:
    path: str
    arm: str
    validation_loss: float  # in nats a token
    prior_loss: float  # of token counts alone, on the same data
    history: tuple[dict[str, float], ...]  # step, loss and validation_loss, at each validation
    start_loss: float | None = None  # the validation loss before the first step, if it began as a trained model
    validation_kl: float | None = None  # from the teacher, if there was one


def train(
    data: StrPath | Sequence[StrPath],
    output: StrPath,
    *,
    arm: str | None = None,
    tokenizer: StrPath | None = None,
    codes: StrPath | None = None,
    init: StrPath | None = None,
    teacher: StrPath | None = None,
    preset: str = "small",
    config: StrPath | None = None,
    validation: StrPath | Sequence[StrPath] = (),
    text_field: str = "text",
    context: int | None = None,
    steps: int | None = None,
    batch_size: int | None = None,
    micro_batch: int | None = None,
    learning_rate: float | None = None,
    seed: int = 0,
    eval_every: int = 250,
    save_every: int = 50,
    trackers: Sequence[str] = (),
    threads: int | None = None,
    force: bool = False,
) -> TrainingResult | None:
    """Trains, or resumes, the run in `output`. The arguments are `fv train`'s. Only the main process gets a result."""
    sizes = {"context": context, "steps": steps, "batch_size": batch_size, "micro_batch": micro_batch}
    for name, value in (sizes | {"eval_every": eval_every, "save_every": save_every, "threads": threads}).items():
        if value is not None and value < (least := 0 if name == "steps" else 1):
            raise FrozenVocabError(f"{name} must be at least {least}, not {value}.")
    if init and Path(output).resolve() == (Path(init).parent if Path(init).is_file() else Path(init)).resolve():
        raise FrozenVocabError(f"{output} holds the model to start from. Give the new run a folder of its own.")
    if threads:
        torch.set_num_threads(threads)
    plan = make_plan(
        as_paths(data),
        arm=arm,
        tokenizer=tokenizer,
        codes=codes,
        init=init,
        teacher=teacher,
        preset=preset,
        config=config,
        validation=as_paths(validation),
        text_field=text_field,
        context=context,
        steps=steps,
        batch_size=batch_size,
        learning_rate=learning_rate,
        seed=seed,
        stored={} if force else stored_settings(Path(output)),
    )
    record = run_plan(plan, Path(output), Schedule(eval_every, save_every, micro_batch, tuple(trackers)), force)
    if record is None:
        return None
    history = tuple(record["history"])
    losses = record["validation_loss"], record["prior_loss"]
    start_loss = record.get("start", {}).get("validation_loss")
    return TrainingResult(os.fspath(output), plan.arm, *losses, history, start_loss, record.get("validation_kl"))
