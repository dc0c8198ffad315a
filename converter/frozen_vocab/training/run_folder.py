"""A training run's folder: its settings, the state that it resumes from, and the finished checkpoint."""

import shutil
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..checkpoint.model import Checkpoint
from ..checkpoint.provenance import Provenance
from ..checkpoint.save import COUNTS_FILE, VALIDATION_FILE, WEIGHTS_FILE, save_array, save_checkpoint
from ..checkpoint.tensor import Tensor
from ..errors import FrozenVocabError, reading
from ..files import read_json, replacing, write_json
from ..pytorch.model import LanguageModel
from .plan import Plan


class RunFolder:
    def __init__(self, path: Path, plan: Plan) -> None:
        self.path, self.plan = path, plan
        self._record, self._state = path / "training.json", path / "training_state.pt"

    def check(self, force: bool) -> None:
        """Only an empty folder or a run's own is ever written to."""
        if not self._record.exists():
            if self.path.exists() and any(p.suffix != ".partial" for p in self.path.iterdir()):
                raise FrozenVocabError(f"{self.path} holds files that are not a training run's. Choose another folder.")
            return
        earlier = read_json(self._record).get("settings", {})
        changed = [name for name, value in self.plan.settings().items() if earlier.get(name) != value]
        if changed and not force:
            raise FrozenVocabError(
                f"{self.path} holds a run that differs in {', '.join(changed)}. "
                "Choose another folder, or pass --force to discard that run."
            )

    def start(self, force: bool) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        for left_by_a_kill in self.path.glob(".*.partial"):
            shutil.rmtree(left_by_a_kill)
        if force or not self._record.exists():
            self._state.unlink(missing_ok=True)
            (self.path / WEIGHTS_FILE).unlink(missing_ok=True)
            write_json(self._record, {"settings": self.plan.settings()})

    def result(self) -> dict[str, Any] | None:
        return read_json(self._record) if (self.path / WEIGHTS_FILE).exists() else None

    def load_state(self) -> dict[str, Any] | None:
        with reading(self._state, "a training state"):
            return torch.load(self._state, "cpu", weights_only=True) if self._state.exists() else None

    def save_state(self, state: dict[str, Any]) -> None:
        with replacing(self._state) as temporary, temporary.open("wb") as file:
            torch.save(state, file)

    def finish(self, model: LanguageModel, result: dict[str, Any]) -> None:
        plan = self.plan
        write_json(self._record, result)
        save_array(self.path / COUNTS_FILE, plan.counts)
        save_array(self.path / VALIDATION_FILE, np.concatenate(plan.validation.streams).astype(np.int32))
        weights = {name: Tensor.of(value.detach().cpu().numpy(), name) for name, value in model.weights().items()}
        prior = model.prior.detach().cpu().numpy() if plan.design.has_codes else None
        name = Provenance(self.path.name)
        save_checkpoint(
            Checkpoint(plan.design, plan.config, weights, lambda: plan.vocabulary, name, plan.table, prior), self.path
        )
        self._state.unlink(missing_ok=True)
