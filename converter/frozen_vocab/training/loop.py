"""The training loop. accelerate spreads it over whatever devices and processes it was launched on."""

import contextlib
import logging
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from accelerate import Accelerator
from accelerate.tracking import get_available_trackers

from ..checkpoint.load import Hints, load_checkpoint
from ..errors import FrozenVocabError
from ..freezing.texts import as_prompts
from ..progress import log, progress
from ..pytorch.model import LanguageModel, load_model
from .plan import Plan
from .run_folder import RunFolder
from .start import starting_model
from .validation import Figures, Validation, described, warn_if_worse

_WARMUP_SHARE = 0.05
_FINAL_RATE_SHARE = 0.1
_WEIGHT_DECAY = 0.1
_LARGEST_GRADIENT_NORM = 1.0
_MICRO_BATCH_TOKENS = 4096
_MANY_PASSES = 50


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
        scorer = Validation(plan, accelerator, schedule.micro_batch or max(1, _MICRO_BATCH_TOKENS // plan.context))
        if not (result := folder.result()):
            _warn_of_many_passes(plan)
            trainer = _Trainer(plan, accelerator, scorer, folder)
            result = trainer.run(schedule) | trainer.progress() | {"prior_loss": scorer.prior_loss()}
            if main:
                folder.finish(trainer.model, trainer.table, result)
        elif result.get("validation") == plan.validation_digest:
            log.info("%s already holds this run, finished.", output)
        else:
            log.info("%s already holds this run, finished. Scoring it on this validation data.", output)
            finished = load_model(load_checkpoint(output, Hints())).to(accelerator.device)
            result |= scorer.figures(finished) | {"prior_loss": scorer.prior_loss(), "start": {}}
        accelerator.wait_for_everyone()
    accelerator.end_training()
    return result if main else None


def _warn_of_many_passes(plan: Plan) -> None:
    if (passes := plan.steps * plan.batch_size // len(plan.training)) >= _MANY_PASSES:
        log.warning(
            "Warning: %s steps pass over this corpus %s times, so the model will learn it by heart. "
            "Give more data, or fewer --steps.",
            *(f"{n:,}" for n in (plan.steps, passes)),
        )


def rate_share(step: int, steps: int) -> float:
    """A linear warm-up, then a cosine."""
    cosine = _FINAL_RATE_SHARE + (1 - _FINAL_RATE_SHARE) * (1 + math.cos(math.pi * step / steps)) / 2
    return min(1, (step + 1) / (_WARMUP_SHARE * steps)) * cosine


def _parameter_groups(model: LanguageModel, plan: Plan) -> list[dict[str, Any]]:
    """A group's `share` multiplies the rate."""
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    if plan.has_relative_rates:
        sizes = (
            1.0 if p is getattr(model, "prior", None) else float(p.detach().square().mean().sqrt()) for p in trained
        )
        return [{"params": [p], "weight_decay": 0.0, "share": size} for p, size in zip(trained, sizes, strict=True)]
    return [
        {"params": [p for p in trained if p.ndim > 1], "weight_decay": _WEIGHT_DECAY},
        {"params": [p for p in trained if p.ndim == 1], "weight_decay": 0.0},
    ]


class _Trainer:
    def __init__(self, plan: Plan, accelerator: Accelerator, validation: Validation, folder: RunFolder) -> None:
        self.plan, self.accelerator, self.validation, self.folder = plan, accelerator, validation, folder
        state = folder.load_state()
        self.model, self.table = starting_model(plan, state)
        if plan.teacher and plan.design.has_codes:
            self.model.prior.requires_grad_(True)
        groups = _parameter_groups(self.model, plan)
        optimizer = torch.optim.AdamW(groups, plan.learning_rate, betas=(0.9, 0.95), fused=True)
        self.wrapped, self.optimizer = accelerator.prepare(self.model, optimizer)
        self.wrapped.broadcast_buffers = False  # the codes never change
        self.history: list[Figures] = []
        self.losses: list[float] = []  # of every step
        self.start: Figures = {}
        trained = sum(parameter.numel() for group in groups for parameter in group["params"])
        log.info(
            "Arm %s: %s trained parameters, %s steps of %s tokens from a corpus of %s, on %d x %s",
            plan.arm,
            *(f"{n:,}" for n in (trained, plan.steps, self.batch_tokens, plan.counts.sum())),
            accelerator.num_processes,
            accelerator.device.type,
        )
        if plan.teacher:
            log.info("It learns the predictions of %s; --teacher none learns the text.", plan.teacher.provenance.name)
        self.saved = self.resume(state)

    @property
    def batch_tokens(self) -> int:
        return self.plan.batch_size * self.plan.context

    def progress(self) -> dict[str, Any]:
        losses = [None if math.isnan(loss) else round(loss, 4) for loss in self.losses]
        start = {"start": self.start} if self.start else {}
        return {"history": self.history, "losses": losses, "validation": self.plan.validation_digest} | start

    def run(self, schedule: Schedule) -> Figures:
        """Returns the last validation's figures."""
        steps, saved, folder = self.plan.steps, self.saved, self.folder
        if schedule.trackers:
            self.accelerator.init_trackers(folder.path.resolve().name, {k: v for k, v in folder.settings.items() if v})
        try:
            if self.plan.source and not saved:
                self.start = self.validation.figures(self.model)
                log.info("Before training: %s", described(self.start))
            with progress(range(saved + 1, steps + 1), "Training", initial=saved, total=steps, unit="step") as bar:
                for done in bar:
                    self.losses.append(self.step(done - 1))
                    bar.set_postfix_str(f"loss {self.losses[-1]:.3f}", refresh=False)
                    figures = {"loss": self.losses[-1]}
                    if done % schedule.eval_every == 0 or done == steps:
                        figures |= self.validation.figures(self.model)
                        self.history.append({"step": done} | figures)
                        bar.clear()
                        log.info("Step %d: %s", done, described(figures))
                    self.accelerator.log(figures | {"learning_rate": self.rate(done - 1)}, done)
                    if done % schedule.save_every == 0 and self.accelerator.is_main_process:
                        self.save(done)
                        saved = done
        except (KeyboardInterrupt, SystemExit):
            log.warning("Stopped. Repeat the command to go on from the last save, after step %d.", saved)
            raise
        if not steps:
            self.history.append({"step": 0} | (self.start or self.validation.figures(self.model)))
        elif not self.history or self.history[-1]["step"] != steps:  # it was resumed at its end, with other data
            self.history.append({"step": steps, "loss": self.losses[-1]} | self.validation.figures(self.model))
        warn_if_worse(self.start, self.history[-1])
        return {name: value for name, value in self.history[-1].items() if name.startswith("validation_")}

    def rate(self, step: int) -> float:
        return self.plan.learning_rate * rate_share(step, self.plan.steps)

    def save(self, step: int) -> None:
        parts: dict[str, Any] = {"model": self.model.state_dict(), "optimizer": self.optimizer.state_dict()}
        if self.plan.bits_to_fit and self.table:
            parts["codes"] = torch.from_numpy(self.table.packed)
        self.folder.save_state(self.progress() | parts | {"step": step, "losses": self.losses})
        self.folder.record(self.progress())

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
        self.start = state.get("start", {})
        if state.get("validation", self.plan.validation_digest) != self.plan.validation_digest:
            log.warning("The validation data has changed, so the earlier validation losses are dropped.")
            self.history, self.start = [], {}
        log.info("Resuming after step %d", state["step"])
        return state["step"]

    def step(self, step: int) -> float:
        plan, accelerator = self.plan, self.accelerator
        own = plan.training.batch(plan.seed, step, plan.batch_size)[
            accelerator.process_index :: accelerator.num_processes
        ]
        rows, teacher = plan.training.take(own), self.validation.teacher
        parts = self.validation.on_device(as_prompts(rows, plan.vocabulary) if teacher else rows)
        total = torch.zeros((), device=accelerator.device)
        for part in parts:
            with contextlib.nullcontext() if part is parts[-1] else accelerator.no_sync(self.wrapped):
                loss = self.wrapped(part, teacher) / self.batch_tokens
                accelerator.backward(loss * accelerator.num_processes)  # gradients are averaged over processes
            total += loss.detach()
        mean = float(accelerator.reduce(total, "sum"))
        if not math.isfinite(mean):
            raise FrozenVocabError(f"The loss is not finite at step {step + 1}. Lower --learning-rate.")
        accelerator.clip_grad_norm_(self.model.parameters(), _LARGEST_GRADIENT_NORM)
        for group in self.optimizer.param_groups:
            group["lr"] = self.rate(step) * group.get("share", 1)
        self.optimizer.step()
        self.optimizer.zero_grad()
        return mean
