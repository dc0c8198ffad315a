"""Runs llama.cpp's tools."""

import collections
import os
import subprocess
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import IO

from ..errors import FrozenVocabError

Command = Sequence[str | int | Path]


def failure(tool: object, errors: str) -> FrozenVocabError:
    return FrozenVocabError(f"{Path(str(tool)).name} failed:\n" + "\n".join(errors.strip().splitlines()[-8:]))


class Transcript:
    """The end of what a tool writes to a pipe. A file would lose it just when the temporary folder is full."""

    def __init__(self, pipe: IO[bytes] | None) -> None:
        self._lines: collections.deque[bytes] = collections.deque(maxlen=10_000)
        self._reader = threading.Thread(target=self._lines.extend, args=(pipe or (),), daemon=True)
        self._reader.start()

    def text(self) -> str:
        """Waits for the tool to end."""
        self._reader.join()
        return b"".join(self._lines).decode(errors="replace")


def with_index(index: Path | None) -> dict[str, str]:
    """An environment in which the tools use that code index or none, whatever lies beside the model."""
    return os.environ | {"FV_INDEX": str(index.absolute()) if index else "off"}


def run_tool(command: Command, environment: dict[str, str] | None = None) -> subprocess.CompletedProcess[str]:
    result = subprocess.run(
        list(map(str, command)),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        check=False,
        env=environment or with_index(None),
    )
    if result.returncode:
        raise failure(command[0], result.stderr)
    return result
