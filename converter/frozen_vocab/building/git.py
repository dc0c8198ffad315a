"""A throwaway git repository, in which patches are applied and made."""

import contextlib
import os
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ..errors import FrozenVocabError

# Neither the user's settings nor a repository around the caller may change the result.
_ENVIRONMENT = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_SEQUENCE_EDITOR": "true",
    "LC_ALL": "C",
    **dict.fromkeys(("GIT_AUTHOR_NAME", "GIT_COMMITTER_NAME"), "Frozen Vocab"),
    **dict.fromkeys(("GIT_AUTHOR_EMAIL", "GIT_COMMITTER_EMAIL"), "frozen-vocab@example.invalid"),
}


class GitError(FrozenVocabError):
    pass


@dataclass(frozen=True)
class Repository:
    folder: Path

    def __call__(self, *arguments: str | Path, given: str = "") -> str:
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
        try:
            result = subprocess.run(
                ["git", *arguments],
                cwd=self.folder,
                env=inherited | _ENVIRONMENT,
                input=given.encode(),
                capture_output=True,
                check=False,
            )
        except FileNotFoundError as error:
            raise FrozenVocabError("Patching llama.cpp needs git, which was not found. Install it.") from error
        if result.returncode:
            raise GitError(" ".join(result.stderr.decode(errors="replace").split())[:600])
        return result.stdout.decode()

    def write(self, path: str, data: bytes) -> None:
        (self.folder / path).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / path).write_bytes(data.replace(b"\r\n", b"\n"))


@contextlib.contextmanager
def repository() -> Iterator[Repository]:
    with tempfile.TemporaryDirectory() as folder:
        git = Repository(Path(folder))
        git("init", "--quiet", "--template=")
        yield git
