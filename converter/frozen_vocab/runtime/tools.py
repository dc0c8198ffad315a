"""Runs llama.cpp's tools."""

import os
import subprocess
from collections.abc import Sequence
from pathlib import Path

from ..errors import FrozenVocabError

Command = Sequence[str | int | Path]


def failure(tool: object, errors: str) -> FrozenVocabError:
    return FrozenVocabError(f"{Path(str(tool)).name} failed:\n" + "\n".join(errors.strip().splitlines()[-8:]))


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
