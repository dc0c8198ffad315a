"""The patch series: applying it to a llama.cpp tree, and regenerating it from one."""

import difflib
import itertools
import tomllib
from dataclasses import dataclass
from pathlib import Path

from unidiff import Hunk, PatchSet

from ..errors import FrozenVocabError, listed
from ..files import replacing

CONTEXT_LINES = 2
_SOURCE_SUFFIXES = {".c", ".cpp", ".h", ".cmake", ".txt", ".py"}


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
    name: str
    reason: str
    files: PatchSet


def _lines(data: bytes) -> list[str]:
    return [line.decode() for line in data.splitlines(keepends=True)]


def _find(lines: list[str], wanted: list[str], near: int) -> int | None:
    """Where `wanted` stands, exactly but for line endings. It may have moved."""
    text, block = ([line.rstrip("\r\n") for line in side] for side in (lines, wanted))
    places = [i for i, line in enumerate(text) if line == block[0] and text[i : i + len(block)] == block]
    return min(places, key=lambda place: abs(place - near), default=None)


def _sides(hunk: Hunk) -> tuple[list[str], list[str]]:
    return [line.value for line in hunk.source_lines()], [line.value for line in hunk.target_lines()]


class Series:
    def __init__(self, folder: Path | None = None) -> None:
        self.folder = folder or _default_folder()
        self.pin = Pin(**tomllib.loads((self.folder / "UPSTREAM").read_text("utf-8")))

    def patches(self) -> list[Patch]:
        found = []
        for name in (self.folder / "series").read_text("utf-8").split():
            text = (self.folder / name).read_text("utf-8")
            reason, marker, diff = text.partition("--- a/")
            found.append(Patch(name, reason, PatchSet(marker + diff)))
        return found

    def overlay(self) -> dict[str, bytes]:
        root = self.folder / "overlay"
        return {p.relative_to(root).as_posix(): p.read_bytes() for p in sorted(root.rglob("*")) if p.is_file()}

    def patched_files(self, tree: Path) -> dict[str, bytes]:
        """What the series makes of the files it touches. Patches that are already in are left alone."""
        edited: dict[str, list[str]] = {}
        for patch in self.patches():
            for file in patch.files:
                if not (tree / file.path).is_file():
                    raise FrozenVocabError(f"{patch.name} does not apply: {tree} has no {file.path}. Is it llama.cpp?")
                if file.path not in edited:
                    edited[file.path] = _lines((tree / file.path).read_bytes())
            hunks = [(file.path, hunk) for file in patch.files for hunk in file]
            # Judged whole: what one deletion leaves is a few lines of context, which may also stand elsewhere.
            if all(_find(edited[path], _sides(hunk)[1], hunk.target_start) is not None for path, hunk in hunks):
                continue
            for path, hunk in hunks:
                lines, (before, after) = edited[path], _sides(hunk)
                at = _find(lines, before, hunk.source_start)
                if at is None:
                    raise FrozenVocabError(
                        f"{patch.name} does not apply: {path} differs near line {hunk.source_start}. "
                        f"Nothing was changed. The series is made for llama.cpp commit {self.pin.commit}."
                    )
                ending = "\r\n" if lines[0].endswith("\r\n") else "\n"
                lines[at : at + len(before)] = [line.rstrip("\n") + ending for line in after]
        return {path: "".join(lines).encode() for path, lines in edited.items()} | self.overlay()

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

    def regenerate(self, pristine: Path, tree: Path, into: str | None = None) -> None:
        """Rewrites the patches and the overlay from an edited tree.

        Every patch is made against the untouched source. A change stays with the patch that it overlaps;
        any other goes to `into`, or else to the only patch that touches its file.
        """
        patches = self.patches()
        if into and into not in (patch.name for patch in patches):
            raise FrozenVocabError(f"{into} is not in the series. Write its reason in that file and list it first.")
        changes: dict[str, dict[str, list[_Change]]] = {patch.name: {} for patch in patches}
        for original in sorted(p for p in pristine.rglob("*") if p.is_file()):
            path = original.relative_to(pristine).as_posix()
            if (tree / path).is_file() and (new := (tree / path).read_bytes()) != (old := original.read_bytes()):
                old_lines = _lines(old)
                for change in _changes(old_lines, _lines(new)):
                    owner = _owner(change, path, old_lines, patches, into)
                    changes[owner].setdefault(path, []).append(change)
        for patch in patches:
            diff = "".join(_render(path, hunks) for path, hunks in changes[patch.name].items())
            (self.folder / patch.name).write_bytes((patch.reason + diff).encode())
        self._regenerate_overlay(pristine, tree)

    def _regenerate_overlay(self, pristine: Path, tree: Path) -> None:
        known = {Path(path) for path in self.overlay()}
        for folder in {path.parent for path in known}:
            known |= {
                p.relative_to(tree)
                for p in (tree / folder).glob("*")
                if p.suffix in _SOURCE_SUFFIXES and not (pristine / p.relative_to(tree)).exists()
            }
        for path in known:
            if (tree / path).is_file():
                (self.folder / "overlay" / path).write_bytes((tree / path).read_bytes())
            else:
                (self.folder / "overlay" / path).unlink()


@dataclass(frozen=True)
class _Change:
    start: int
    old_length: int
    new_length: int
    text: str


def _changes(old: list[str], new: list[str]) -> list[_Change]:
    found = []
    for group in difflib.SequenceMatcher(None, old, new).get_grouped_opcodes(CONTEXT_LINES):
        text = ""
        for kind, old_from, old_to, new_from, new_to in group:
            text += "".join((" " if kind == "equal" else "-") + line for line in old[old_from:old_to])
            if kind != "equal":
                text += "".join("+" + line for line in new[new_from:new_to])
        found.append(_Change(group[0][1], group[-1][2] - group[0][1], group[-1][4] - group[0][3], text))
    return found


def _owner(change: _Change, path: str, old: list[str], patches: list[Patch], into: str | None) -> str:
    files = [(patch.name, file) for patch in patches for file in patch.files if file.path == path]
    for name, file in files:
        for hunk in file:
            at = _find(old, _sides(hunk)[0], hunk.source_start)
            start = hunk.source_start - 1 if at is None else at
            if start < change.start + change.old_length and change.start < start + hunk.source_length:
                return name
    if into or len(files) == 1:
        return into or files[0][0]
    candidates = listed([name for name, _ in files]) or "no patch touches that file"
    raise FrozenVocabError(f"Say with --into which patch takes {path} line {change.start + 1} ({candidates}).")


def _render(path: str, changes: list[_Change]) -> str:
    shifts = itertools.accumulate((change.new_length - change.old_length for change in changes), initial=0)
    return f"--- a/{path}\n+++ b/{path}\n" + "".join(
        f"@@ -{c.start + 1},{c.old_length} +{c.start + 1 + shift},{c.new_length} @@\n{c.text}"
        for c, shift in zip(changes, shifts, strict=False)
    )
