"""The training loop. accelerate spreads it over whatever devices and processes it was launched on."""

import contextlib
import itertools
import logging
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator
from accelerate.tracking import get_available_trackers

from ..checkpoint.load import Hints, load_checkpoint
from ..corpus.held_out import scored_rows
from ..errors import FrozenVocabError
from ..formats import prior as prior_format
from ..formats.types import Array
from ..progress import log, progress
from ..pytorch.model import LanguageModel, load_model
from .plan import Plan
from .run_folder import RunFolder
from .start import start_from

_WARMUP_SHARE = 0.05
_FINAL_RATE_SHARE = 0.1
_WEIGHT_DECAY = 0.1
_LARGEST_GRADIENT_NORM = 1.0
_MICRO_BATCH_TOKENS = 4096
_SAMPLE_TOKENS = 1024  # that a start from a trained model is fitted on


@dataclass(frozen=True)
class Schedule:
    """What leaves the result alone."""

    eval_every: int
    save_every: int
    micro_batch: int | None
    trackers: tuple[str, ...]


def run_plan(plan: Plan, output: Path, schedule: Schedule, force: bool) -> dict[str, Any] | None:
    """Trains, or resumes, the run in `output`. The main process gets its record; the others None."""
    installed = list(map(str, get_available_trackers()))
    if missing := [name for name in schedule.trackers if name not in installed]:
        raise FrozenVocabError(
            f"accelerate has no tracker {missing[0]}, only {', '.join(installed) or 'none'}. Install its package."
        )
    folder = RunFolder(output, plan)
    accelerator = Accelerator(
        cpu=not torch.accelerator.is_available(), log_with=list(schedule.trackers) or None, project_dir=folder.logs
    )
    if not (main := accelerator.is_main_process):
        log.setLevel(logging.ERROR)
    if plan.batch_size < accelerator.num_processes:
        raise FrozenVocabError(f"--batch-size must be at least the number of processes, {accelerator.num_processes}.")
    folder.check(force)
    accelerator.wait_for_everyone()
    with folder.held(force) if main else contextlib.nullcontext():
        accelerator.wait_for_everyone()
        scorer = _Validation(
            plan, accelerator, schedule.micro_batch or max(1, _MICRO_BATCH_TOKENS // plan.config.context)
        )
        if not (result := folder.result()):
            trainer = _Trainer(plan, accelerator, scorer)
            trainer.run(folder, schedule)
            result = trainer.progress() | scorer.summary(trainer.history[-1]["validation_loss"])
            if main:
                folder.finish(trainer.model, result)
        elif result.get("validation") == plan.validation_digest:
            log.info("%s already holds this run, finished.", output)
        else:
            log.info("%s already holds this run, finished. Scoring it on this validation data.", output)
            result |= scorer.summary(scorer.loss(load_model(load_checkpoint(output, Hints())).to(accelerator.device)))
        accelerator.wait_for_everyone()
    accelerator.end_training()
    return result if main else None


def rate_share(step: int, steps: int) -> float:
    """A linear warm-up, then a cosine."""
    cosine = _FINAL_RATE_SHARE + (1 - _FINAL_RATE_SHARE) * (1 + math.cos(math.pi * step / steps)) / 2
    return min(1, (step + 1) / (_WARMUP_SHARE * steps)) * cosine


class _Validation:
    def __init__(self, plan: Plan, accelerator: Accelerator, micro_batch: int) -> None:
        self.plan, self.accelerator, self.micro_batch = plan, accelerator, micro_batch
        self.targets = sum(len(ids) - 1 for ids in plan.validation)

    def on_device(self, rows: Array) -> tuple[torch.Tensor, ...]:
        return torch.from_numpy(rows.astype(np.int64)).to(self.accelerator.device).split(self.micro_batch)

    @torch.no_grad()
    def loss(self, model: LanguageModel) -> float:
        accelerator, total = self.accelerator, torch.zeros((), dtype=torch.float32, device=self.accelerator.device)
        own = scored_rows(self.plan.validation, self.plan.config.context)
        for _, rows in itertools.groupby(own[accelerator.process_index :: accelerator.num_processes], len):
            for part in self.on_device(np.stack(list(rows))):
                total += model(part) / self.targets
        return float(accelerator.reduce(total, "sum"))

    def summary(self, loss: float) -> dict[str, Any]:
        prior = prior_format.from_counts(self.plan.counts)
        prior_loss = -sum(float(prior[ids[1:]].sum(dtype=np.float64)) for ids in self.plan.validation) / self.targets
        return {"validation_loss": loss, "prior_loss": prior_loss}


class _Trainer:
    def __init__(self, plan: Plan, accelerator: Accelerator, validation: _Validation) -> None:
        self.plan, self.accelerator, self.validation = plan, accelerator, validation
        prior = plan.source.prior if plan.source and plan.source.table else prior_format.from_counts(plan.counts)
        torch.manual_seed(plan.seed)
        self.model = LanguageModel(plan.design, plan.config, len(plan.counts), plan.table, prior)
        if plan.source:
            # Spread over the corpus, and the same in every process.
            rows = np.linspace(0, len(plan.training) - 1, max(1, _SAMPLE_TOKENS // plan.config.context)).astype(int)
            start_from(plan.source, self.model, plan.counts, torch.from_numpy(plan.training.take(rows)))
        trained = [parameter for parameter in self.model.parameters() if parameter.requires_grad]
        groups: list[dict[str, Any]] = [
            {"params": [p for p in trained if p.ndim > 1], "weight_decay": _WEIGHT_DECAY},
            {"params": [p for p in trained if p.ndim == 1], "weight_decay": 0.0},
        ]
        optimizer = torch.optim.AdamW(groups, plan.learning_rate, betas=(0.9, 0.95), fused=True)
        self.wrapped, self.optimizer = accelerator.prepare(self.model, optimizer)
        self.wrapped.broadcast_buffers = False  # the codes never change
        self.history: list[dict[str, float]] = []
        self.losses: list[float] = []  # of every step
        log.info(
            "Arm %s: %s trained parameters, %s steps of %s tokens from a corpus of %s, on %d x %s",
            plan.arm,
            *(f"{n:,}" for n in (sum(p.numel() for p in trained), plan.steps, self.batch_tokens, plan.counts.sum())),
            accelerator.num_processes,
            accelerator.device.type,
        )

    @property
    def batch_tokens(self) -> int:
        return self.plan.batch_size * self.plan.config.context

    def progress(self) -> dict[str, Any]:
        losses = [None if math.isnan(loss) else round(loss, 4) for loss in self.losses]
        return {"history": self.history, "losses": losses, "validation": self.plan.validation_digest}

    def run(self, folder: RunFolder, schedule: Schedule) -> None:
        steps, saved = self.plan.steps, self.resume(folder.load_state())
        if schedule.trackers:
            self.accelerator.init_trackers(folder.path.resolve().name, {k: v for k, v in folder.settings.items() if v})
        try:
            if self.plan.source and not saved:
                log.info("Before training: validation loss %.4f", self.validation.loss(self.model))
            with progress(range(saved + 1, steps + 1), "Training", initial=saved, total=steps, unit="step") as bar:
                for done in bar:
                    self.losses.append(self.step(done - 1))
                    bar.set_postfix_str(f"loss {self.losses[-1]:.3f}", refresh=False)
                    figures = {"loss": self.losses[-1]}
                    if done % schedule.eval_every == 0 or done == steps:
                        figures["validation_loss"] = self.validation.loss(self.model)
                        self.history.append({"step": done} | figures)
                        bar.clear()
                        log.info("Step %d: validation loss %.4f", done, figures["validation_loss"])
                    self.accelerator.log(figures | {"learning_rate": self.optimizer.param_groups[0]["lr"]}, done)
                    if done % schedule.save_every == 0 and self.accelerator.is_main_process:
                        self.save(folder, done)
                        saved = done
        except (KeyboardInterrupt, SystemExit):
            log.warning("Stopped. Repeat the command to go on from the last save, after step %d.", saved)
            raise
        if not self.history or self.history[-1]["step"] != steps:  # it was resumed at its end, with other data
            self.history.append(
                {"step": steps, "loss": self.losses[-1], "validation_loss": self.validation.loss(self.model)}
            )

    def save(self, folder: RunFolder, step: int) -> None:
        parts = {"model": self.model.state_dict(), "optimizer": self.optimizer.state_dict()}
        folder.save_state(self.progress() | parts | {"step": step, "losses": self.losses})
        folder.record(self.progress())

    def resume(self, state: dict[str, Any] | None) -> int:
        # A process that started afresh beside one that resumed would silently train another model.
        steps = self.accelerator.gather(torch.tensor([state["step"] if state else 0], device=self.accelerator.device))
        if steps.min() != steps.max():
            raise FrozenVocabError("The processes see different saved states. Put --out on a shared disk.")
        if state is None:
            return 0
        self.model.load_state_dict(state["model"])
        self.optimizer.load_state_dict(state["optimizer"])
        self.history, self.losses = state["history"], state.get("losses", [math.nan] * state["step"])
        if state.get("validation", self.plan.validation_digest) != self.plan.validation_digest:
            log.warning("The validation data has changed, so the earlier validation losses are dropped.")
            self.history = []
        log.info("Resuming after step %d", state["step"])
        return state["step"]

    def step(self, step: int) -> float:
        plan, accelerator = self.plan, self.accelerator
        own = plan.training.batch(plan.seed, step, plan.batch_size)[
            accelerator.process_index :: accelerator.num_processes
        ]
        parts = self.validation.on_device(plan.training.take(own))
        total = torch.zeros((), device=accelerator.device)
        for part in parts:
            with contextlib.nullcontext() if part is parts[-1] else accelerator.no_sync(self.wrapped):
                loss = self.wrapped(part) / self.batch_tokens
                accelerator.backward(loss * accelerator.num_processes)  # gradients are averaged over processes
            total += loss.detach()
        mean = float(accelerator.reduce(total, "sum"))
        if not math.isfinite(mean):
            raise FrozenVocabError(f"The loss is not finite at step {step + 1}. Lower --learning-rate.")
        accelerator.clip_grad_norm_(self.model.parameters(), _LARGEST_GRADIENT_NORM)
        for group in self.optimizer.param_groups:
            group["lr"] = plan.learning_rate * rate_share(step, plan.steps)
        self.optimizer.step()
        self.optimizer.zero_grad()
        return mean
