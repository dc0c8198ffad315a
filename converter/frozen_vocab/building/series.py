"""The patch series, and applying it to a llama.cpp tree."""

import contextlib
import email
import email.policy
import re
import tomllib
from dataclasses import dataclass
from pathlib import Path

from ..errors import FrozenVocabError
from ..outputs import replacing
from .git import GitError, repository


def _default_folder() -> Path:
    package = Path(__file__).parents[1]
    installed = package / "patches"
    return installed if installed.is_dir() else package.parents[1] / "patches"


@dataclass(frozen=True)
class Pin:
    commit: str
    package: str
    version: str
    sha256: str
    folder: str


@dataclass(frozen=True)
class Patch:
    """As `git format-patch` writes it. A new one may be no more than its reason."""

    name: str
    path: Path

    @property
    def text(self) -> str:
        return self.path.read_text("utf-8")

    @property
    def subject(self) -> str:
        subject = email.message_from_string(self.text, policy=email.policy.default)["Subject"]
        return subject.removeprefix("[PATCH] ") if subject else self.text.partition("\n")[0]

    @property
    def files(self) -> list[str]:
        return re.findall(r"^\+\+\+ b/(.*)", self.text, re.M)

    @property
    def new_files(self) -> set[str]:
        return set(self.files) - set(re.findall(r"^--- a/(.*)", self.text, re.M))

    def lines_in(self, files: set[str]) -> tuple[int, int]:
        """How many it adds to those files, and removes from them."""
        with repository() as git:
            counts = [line.split("\t") for line in git("apply", "--numstat", "--allow-empty", self.path).splitlines()]
        edits = [(int(added), int(removed)) for added, removed, path in counts if path in files]
        return sum(edit[0] for edit in edits), sum(edit[1] for edit in edits)


class Series:
    def __init__(self, folder: Path | None = None) -> None:
        self.folder = (folder or _default_folder()).absolute()
        self.pin = Pin(**tomllib.loads((self.folder / "UPSTREAM").read_text("utf-8")))

    def patches(self) -> list[Patch]:
        names = re.sub("#.*", "", (self.folder / "series").read_text("utf-8")).split()
        return [Patch(name, self.folder / name) for name in names]

    def new_files(self) -> set[str]:
        return {path for patch in self.patches() for path in patch.new_files}

    def upstream_files(self) -> set[str]:
        """Those of upstream's files that it edits."""
        return {path for patch in self.patches() for path in patch.files} - self.new_files()

    def overlay(self) -> dict[str, bytes]:
        root = self.folder / "overlay"
        return {p.relative_to(root).as_posix(): p.read_bytes() for p in sorted(root.rglob("*")) if p.is_file()}

    def patched_files(self, tree: Path) -> dict[str, bytes]:
        """What the series makes of the files it touches, with their own line endings. It may be in already."""
        patches = [patch for patch in self.patches() if patch.files]
        paths = {path for patch in patches for path in patch.files}
        before = {path: (tree / path).read_bytes() for path in paths if (tree / path).is_file()}
        with repository() as git:
            for path, data in before.items():
                git.write(path, data)
            for patch in reversed(patches):
                with contextlib.suppress(GitError):
                    git("apply", "--reverse", given=patch.text)
            for patch in patches:
                try:
                    git("apply", given=patch.text)
                except GitError as error:
                    raise FrozenVocabError(
                        f"{patch.name} does not apply to {tree} ({error}). Nothing was changed. "
                        f"The series is made for llama.cpp commit {self.pin.commit}."
                    ) from error
            after = {path: (git.folder / path).read_bytes() for path in paths}
        crlf = {path: after[path].replace(b"\n", b"\r\n") for path, data in before.items() if b"\r\n" in data}
        return after | crlf | self.overlay()

    def apply(self, tree: Path) -> list[str]:
        """Patches `tree` in place, once everything is known to fit. Returns the files changed."""
        changed = []
        for path, data in self.patched_files(tree).items():
            target = tree / path
            if not target.is_file() or target.read_bytes() != data:
                target.parent.mkdir(parents=True, exist_ok=True)
                with replacing(target) as temporary:
                    temporary.write_bytes(data)
                changed.append(path)
        return changed
