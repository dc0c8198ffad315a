"""A training run's folder: its settings, the state that it resumes from, and the finished checkpoint."""

import contextlib
import shutil
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout

from ..checkpoint.model import Checkpoint
from ..checkpoint.provenance import Provenance
from ..checkpoint.save import COUNTS_FILE, WEIGHTS_FILE, save_array, save_checkpoint
from ..checkpoint.table import CodeTable
from ..corpus.held_out import save_held_out
from ..errors import FrozenVocabError, reading
from ..files import read_json
from ..outputs import replacing, write_json
from ..progress import log
from ..pytorch.model import LanguageModel, trained_checkpoint
from .plan import Plan

_LOCK_FILE = ".lock"
_RECORD_FILE = "training.json"
_SAVED_SUFFIXES = (".safetensors", ".json", ".npy")


def stored_settings(path: Path) -> dict[str, Any]:
    """Those of the run that a folder holds, if any."""
    return read_json(path / _RECORD_FILE).get("settings", {}) if (path / _RECORD_FILE).is_file() else {}


class RunFolder:
    def __init__(self, path: Path, plan: Plan) -> None:
        self.path, self.plan, self.settings = path, plan, plan.settings()
        self.logs, self._replaced = path / "logs", path / "replaced-model"
        self._record, self._state = path / _RECORD_FILE, path / "training_state.pt"

    def check(self, force: bool) -> None:
        """Only an empty folder or a run's own is ever written to."""
        if not self._record.exists():
            if self.path.exists() and any(p.suffix != ".partial" and p.name != _LOCK_FILE for p in self.path.iterdir()):
                raise FrozenVocabError(f"{self.path} holds files that are not a training run's. Choose another folder.")
        elif not force:
            self._check_settings(stored_settings(self.path), f"{self.path} holds")

    def _check_settings(self, earlier: dict[str, Any], where: str) -> None:
        if changed := [name for name in self.settings | earlier if earlier.get(name) != self.settings.get(name)]:
            raise FrozenVocabError(
                f"{where} a run that differs in {', '.join(changed)}. "
                "Choose another folder, or pass --force to discard that run."
            )

    @contextlib.contextmanager
    def held(self, force: bool) -> Iterator[None]:
        """Keeps every other run out. The system lets go of the lock if the process dies."""
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.path / _LOCK_FILE).acquire(timeout=0)
        except Timeout:
            raise FrozenVocabError(f"Another run is training in {self.path}. Choose another folder.") from None
        with lock:
            self.check(force)  # another may have come and gone
            for left_by_a_kill in self.path.glob(".*.partial"):
                shutil.rmtree(left_by_a_kill)
            if force and self.result():
                self._set_aside()
            if force or not self._record.exists():
                self._state.unlink(missing_ok=True)
                (self.path / WEIGHTS_FILE).unlink(missing_ok=True)
                shutil.rmtree(self.logs, ignore_errors=True)
                self.record({})
            yield

    def _set_aside(self) -> None:
        """A finished model is kept until the run that replaces it has finished too."""
        with replacing(self._replaced, full_folder=True) as copy:
            copy.mkdir()
            for file in (path for suffix in _SAVED_SUFFIXES for path in self.path.glob(f"*{suffix}")):
                shutil.copy(file, copy)
        log.info("The finished model stays in %s until this run ends.", self._replaced)

    def record(self, progress: dict[str, Any]) -> None:
        write_json(self._record, {"settings": self.settings, "context": self.plan.context} | progress)

    def result(self) -> dict[str, Any] | None:
        return read_json(self._record) if (self.path / WEIGHTS_FILE).exists() else None

    def load_state(self) -> dict[str, Any] | None:
        if not self._state.exists():
            return None
        with reading(self._state, "a training state"):
            state = torch.load(self._state, "cpu", weights_only=True)
        # Earlier releases saved none.
        self._check_settings(state.get("settings", self.settings), f"{self._state} comes from")
        return state

    def save_state(self, state: dict[str, Any]) -> None:
        with replacing(self._state) as temporary, temporary.open("wb") as file:
            try:
                torch.save(state | {"settings": self.settings}, file)
            except RuntimeError as error:
                # torch's writer fails again as it closes, which hides a full disk or a signal.
                if isinstance(error.__context__, OSError | KeyboardInterrupt | SystemExit):
                    raise error.__context__ from None
                raise

    def finish(self, model: LanguageModel, table: CodeTable | None, result: dict[str, Any]) -> None:
        plan = self.plan
        self.record(result)
        save_array(self.path / COUNTS_FILE, plan.counts)
        save_held_out(self.path, plan.validation)
        # A model stays under the terms of the one that it started from.
        origin = replace(plan.source.provenance, name=self.path.name) if plan.source else Provenance(self.path.name)
        untrained = Checkpoint(plan.design, plan.config, {}, lambda: plan.vocabulary, origin, table)
        save_checkpoint(trained_checkpoint(model, untrained), self.path)
        self._state.unlink(missing_ok=True)
        shutil.rmtree(self._replaced, ignore_errors=True)
