"""Scores a model on a run's held-out data."""

import itertools
from collections.abc import Callable

import numpy as np
import torch
from accelerate import Accelerator

from ..corpus.held_out import scored_rows
from ..formats import prior as prior_format
from ..formats.types import Array
from ..freezing.texts import as_prompts
from ..progress import log
from ..pytorch.model import LanguageModel, load_model
from .plan import Plan

Figures = dict[str, float]

_LABELS = {"validation_loss": "validation loss", "validation_kl": "KL from the teacher"}
_NOISE = 1e-3  # in nats


class Validation:
    def __init__(self, plan: Plan, accelerator: Accelerator, micro_batch: int) -> None:
        self.plan, self.accelerator, self.micro_batch = plan, accelerator, micro_batch
        self.targets = sum(len(ids) - 1 for ids in plan.validation)
        self.teacher = load_model(plan.teacher).to(accelerator.device) if plan.teacher else None

    def on_device(self, rows: Array) -> tuple[torch.Tensor, ...]:
        return torch.from_numpy(rows.astype(np.int64)).to(self.accelerator.device).split(self.micro_batch)

    def figures(self, model: LanguageModel) -> Figures:
        figures = {"validation_loss": self._mean(model, lambda rows: rows)}
        if self.teacher:
            figures["validation_kl"] = self._mean(
                lambda rows: model(rows, self.teacher), lambda rows: as_prompts(rows, self.plan.vocabulary)
            )
        return figures

    def prior_loss(self) -> float:
        prior = prior_format.from_counts(self.plan.counts)
        return -sum(float(prior[ids[1:]].sum(dtype=np.float64)) for ids in self.plan.validation) / self.targets

    @torch.no_grad()
    def _mean(self, loss: Callable[[torch.Tensor], torch.Tensor], prepared: Callable[[Array], Array]) -> float:
        accelerator, total = self.accelerator, torch.zeros((), dtype=torch.float32, device=self.accelerator.device)
        own = scored_rows(self.plan.validation, self.plan.context)
        for _, rows in itertools.groupby(own[accelerator.process_index :: accelerator.num_processes], len):
            for part in self.on_device(prepared(np.stack(list(rows)))):
                total += loss(part) / self.targets
        return float(accelerator.reduce(total, "sum"))


def described(figures: Figures) -> str:
    return ", ".join(f"{label} {figures[name]:.4f}" for name, label in _LABELS.items() if name in figures)


def warn_if_worse(start: Figures, end: Figures) -> None:
    for name in (name for name in _LABELS if name in start and end[name] > start[name] + _NOISE):
        log.warning(
            "Warning: training made the %s worse, from %.4f to %.4f. "
            "Try a lower --learning-rate or more data; --steps 0 saves the start.",
            *(_LABELS[name], start[name], end[name]),
        )
