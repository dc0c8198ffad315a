"""Has a model write its own text, through fv-sample."""

import json
import subprocess
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..formats.types import Array
from ..progress import Stages
from .tools import Command, Transcript, failure, own_environment


@dataclass(frozen=True)
class Sampler:
    model: Path
    tools: Path
    threads: int

    def hidden_states(self, count: int, advance: Callable[[float], object]) -> tuple[str, Array]:
        """The head's name, and the values of at least `count` vectors that it multiplied."""
        with tempfile.TemporaryDirectory() as folder:
            head, _ = self._run("states", None, count, advance, Path(folder) / "states")
            return head, np.fromfile(Path(folder) / "states", np.float32)

    def usage(
        self, count: int, tokens: int, seed: int, data: str, advance: Callable[[float], object]
    ) -> tuple[str, Array, Array]:
        """The head's name, the values that it multiplied, and each token's frequency. `data` may be empty."""
        with tempfile.TemporaryDirectory() as folder:
            head, _ = self._run("usage", None, count, advance, Path(folder, "usage"), *_openings(folder, seed, data))
            values = np.fromfile(Path(folder, "usage"), np.float32)
        return head, values[:-tokens], values[-tokens:] / values[-tokens:].sum()

    def own_text(self, count: int) -> str:
        """About so many tokens, in short pieces."""
        with tempfile.TemporaryDirectory() as folder, Stages() as stages:
            self._run(
                "text", None, count, stages.begin("Sampling", 100), Path(folder, "text"), *_openings(folder, 0, "")
            )
            return Path(folder, "text").read_bytes().decode(errors="ignore")

    def compare(
        self, other: Path, count: int, seed: int, data: str, advance: Callable[[float], object]
    ) -> dict[str, float]:
        with tempfile.TemporaryDirectory() as folder:
            figures, _ = self._run("compare", other, count, advance, other, *_openings(folder, seed, data))
        return dict(json.loads(figures))

    def check(self, index: Path, count: int, advance: Callable[[float], object]) -> tuple[dict[str, Any], str]:
        """Figures from other text than the hidden states', and the errors that the runtime logged."""
        figures, errors = self._run("check", index, count, advance)
        return json.loads(figures), errors

    def _run(
        self, task: str, index: Path | None, count: int, advance: Callable[[float], object], *more: Path | int
    ) -> tuple[str, str]:
        command: Command = [self.tools / "fv-sample", task, self.model, self.threads, count, *more]
        pipes: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        with subprocess.Popen(list(map(str, command)), env=own_environment(index), **pipes) as process:
            line, errors = b"", Transcript(process.stderr)
            try:
                for line in process.stdout or ():
                    if line.startswith(b"done "):
                        advance(int(line.split()[1]) / count)
                status = process.wait()
            finally:
                process.kill()
                logged = errors.text()
        if status:
            raise failure("llama.cpp", logged or f"exit status {status}")
        return line.decode().strip(), logged


def _openings(folder: str, seed: int, data: str) -> tuple[int, Path]:
    Path(folder, "data").write_bytes(data.encode())
    return seed % 2**32, Path(folder, "data")
