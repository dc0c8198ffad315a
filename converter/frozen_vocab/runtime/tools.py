"""Runs llama.cpp's tools."""

import collections
import os
import subprocess
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import IO, Any

from ..errors import FrozenVocabError
from ..indexing.places import kept_folder
from ..progress import Stages

Command = Sequence[str | int | Path]


_EXPLAINED = "Error: "  # the runtime's own sentence for a failure that it knows


def failure(tool: object, errors: str) -> FrozenVocabError:
    if explained := [line for line in errors.splitlines() if line.startswith(_EXPLAINED)]:
        return FrozenVocabError(explained[0].removeprefix(_EXPLAINED))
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


def finding_kept_indexes() -> dict[str, str]:
    """The user's environment, in which the tools also look for an index in our cache."""
    return os.environ | {"FV_INDEX_FOLDER": str(kept_folder())}


def own_environment(index: Path | None = None) -> dict[str, str]:
    """For a tool that we start for ourselves. It takes that code index or none, and none of the user's settings."""
    kept = {name: value for name, value in finding_kept_indexes().items() if not name.startswith(("LLAMA_", "AIP_"))}
    kept.pop("FV_DEFAULTS", None)
    # Other builds do not know our switch, but find no config.ini in a folder that cannot exist.
    no_config = {"FV_NO_CONFIG": "1", "APPDATA" if os.name == "nt" else "XDG_CONFIG_HOME": os.devnull}
    return kept | no_config | {"FV_INDEX": str(index.absolute()) if index else "off"}


def run_tool(command: Command, environment: dict[str, str] | None = None) -> subprocess.CompletedProcess[str]:
    result = subprocess.run(
        list(map(str, command)),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        check=False,
        env=environment or own_environment(),
    )
    if result.returncode:
        raise failure(command[0], result.stderr)
    return result


def follow(
    command: Command, label: str, share_in: Callable[[str], float | None], folder: Path, environment: dict[str, str]
) -> tuple[int, list[str]]:
    """Shows a program's progress, which `share_in` reads from its lines, as ours. Returns its status and last lines."""
    pipes: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    lines, done = collections.deque([""], maxlen=200), 0.0
    with (
        Stages() as stages,
        subprocess.Popen(list(map(str, command)), cwd=folder, env=environment, errors="replace", **pipes) as process,
    ):
        advance = stages.begin(label, 100)
        try:
            for line in process.stdout or ():
                if (share := share_in(line)) is None:
                    lines.append(line.rstrip())
                elif share > done:
                    advance(share - done)
                    done = share
            if status := process.wait():
                stages.abandon()
            return status, [line for line in lines if line] or [f"exit status {status}"]
        finally:
            process.kill()
