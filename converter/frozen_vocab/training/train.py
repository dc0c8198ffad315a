"""The training loop. accelerate spreads it over whatever devices and processes it was launched on."""

import contextlib
import logging
import math
from pathlib import Path
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator

from ..errors import FrozenVocabError
from ..formats import prior as prior_format
from ..formats.types import Array
from ..progress import log, progress
from ..pytorch.model import LanguageModel
from .corpus import Rows
from .plan import Plan
from .run_folder import RunFolder

_WARMUP_SHARE = 0.05
_FINAL_RATE_SHARE = 0.1
_WEIGHT_DECAY = 0.1
_LARGEST_GRADIENT_NORM = 1.0
_MICRO_BATCH_TOKENS = 4096


def train(
    plan: Plan, output: Path, *, eval_every: int, save_every: int, micro_batch: int | None = None, force: bool = False
) -> dict[str, Any] | None:
    """Trains, or resumes, the run in `output`. The main process gets its record; the others None."""
    accelerator = Accelerator(cpu=not torch.accelerator.is_available())
    if not accelerator.is_main_process:
        log.setLevel(logging.ERROR)
    if plan.batch_size < accelerator.num_processes:
        raise FrozenVocabError(f"--batch-size must be at least the number of processes, {accelerator.num_processes}.")
    folder = RunFolder(output, plan)
    folder.check(force)
    accelerator.wait_for_everyone()
    if accelerator.is_main_process:
        folder.start(force)
    accelerator.wait_for_everyone()

    if result := folder.result():
        log.info("%s already holds this run, finished.", output)
    else:
        trainer = _Trainer(plan, accelerator, micro_batch or max(1, _MICRO_BATCH_TOKENS // plan.config.context))
        trainer.run(folder, eval_every, save_every)
        result = {"settings": plan.settings(), "prior_loss": trainer.prior_loss(), "history": trainer.history}
        if accelerator.is_main_process:
            folder.finish(trainer.model, result)
    accelerator.wait_for_everyone()
    main = accelerator.is_main_process
    accelerator.end_training()
    return result if main else None


def rate_share(step: int, steps: int) -> float:
    """A linear warm-up, then a cosine."""
    cosine = _FINAL_RATE_SHARE + (1 - _FINAL_RATE_SHARE) * (1 + math.cos(math.pi * step / steps)) / 2
    return min(1, (step + 1) / (_WARMUP_SHARE * steps)) * cosine


class _Trainer:
    def __init__(self, plan: Plan, accelerator: Accelerator, micro_batch: int) -> None:
        self.plan, self.accelerator, self.micro_batch = plan, accelerator, micro_batch
        self.prior = prior_format.from_counts(plan.counts)
        torch.manual_seed(plan.seed)
        self.model = LanguageModel(plan.design, plan.config, len(plan.counts), plan.table, self.prior)
        trained = [parameter for parameter in self.model.parameters() if parameter.requires_grad]
        groups: list[dict[str, Any]] = [
            {"params": [p for p in trained if p.ndim > 1], "weight_decay": _WEIGHT_DECAY},
            {"params": [p for p in trained if p.ndim == 1], "weight_decay": 0.0},
        ]
        optimizer = torch.optim.AdamW(groups, plan.learning_rate, betas=(0.9, 0.95), fused=True)
        self.wrapped, self.optimizer = accelerator.prepare(self.model, optimizer)
        self.wrapped.broadcast_buffers = False  # the codes never change
        self.history: list[dict[str, float]] = []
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

    def run(self, folder: RunFolder, eval_every: int, save_every: int) -> None:
        steps, first = self.plan.steps, self.resume(folder.load_state())
        with progress(range(first + 1, steps + 1), "Training", initial=first, total=steps, unit="step") as bar:
            for done in bar:
                loss = self.step(done - 1)
                bar.set_postfix_str(f"loss {loss:.3f}", refresh=False)
                if done % eval_every == 0 or done == steps:
                    self.history.append({"step": done, "loss": loss, "validation_loss": self.validation_loss()})
                    bar.clear()
                    log.info("Step %d: validation loss %.4f", done, self.history[-1]["validation_loss"])
                if done % save_every == 0 and self.accelerator.is_main_process:
                    parts = {"model": self.model.state_dict(), "optimizer": self.optimizer.state_dict()}
                    folder.save_state(parts | {"step": done, "history": self.history})

    def resume(self, state: dict[str, Any] | None) -> int:
        # A process that started afresh beside one that resumed would silently train another model.
        steps = self.accelerator.gather(torch.tensor([state["step"] if state else 0], device=self.accelerator.device))
        if steps.min() != steps.max():
            raise FrozenVocabError("The processes see different saved states. Put --out on a shared disk.")
        if state is None:
            return 0
        self.model.load_state_dict(state["model"])
        self.optimizer.load_state_dict(state["optimizer"])
        self.history = state["history"]
        log.info("Resuming after step %d", state["step"])
        return state["step"]

    def own_parts(self, rows: Rows, indices: Array) -> list[torch.Tensor]:
        own = rows.take(indices[self.accelerator.process_index :: self.accelerator.num_processes])
        return list(torch.from_numpy(own).to(self.accelerator.device).split(self.micro_batch)) if len(own) else []

    def step(self, step: int) -> float:
        plan, accelerator = self.plan, self.accelerator
        parts = self.own_parts(plan.training, plan.training.batch(plan.seed, step, plan.batch_size))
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

    @torch.no_grad()
    def validation_loss(self) -> float:
        rows = self.plan.validation
        total = torch.zeros((), device=self.accelerator.device)
        for part in self.own_parts(rows, np.arange(len(rows))):
            total += self.model(part)
        return float(self.accelerator.reduce(total, "sum")) / (len(rows) * rows.context)

    def prior_loss(self) -> float:
        rows = self.plan.validation
        return -float(self.prior[rows.take(np.arange(len(rows)))[:, 1:]].mean(dtype=np.float64))
