"""Regenerates the series from an edited tree: each edit amends a patch's commit, and git writes the patches."""

import contextlib
import re
from pathlib import Path

from ..errors import FrozenVocabError, listed
from .git import GitError, Repository, repository
from .series import Patch, Series

_SOURCE_SUFFIXES = {".c", ".cpp", ".h", ".cmake", ".txt", ".py"}
# With nothing that depends on the commits' ids or on git's version.
_FORMAT = ("--stdout", "--zero-commit", "--no-signature", "--no-stat", "--always", "--no-renames")


def regenerate(series: Series, pristine: Path, tree: Path, into: str | None = None) -> None:
    """An edit goes to the patch whose lines it touches, else to `into`, else to the only patch of its file."""
    patches = series.patches()
    target = next((patch for patch in patches if into in (patch.name, patch.path.name)), None)
    if into and not target:
        raise FrozenVocabError(f"{into} is not in the series. Write its reason in that file and list it first.")
    if not any((tree / path).is_file() for path in series.overlay()):
        raise FrozenVocabError(f"{tree} is not patched, so the series would be lost. Run `fv patches apply` on it.")
    upstream = {path.relative_to(pristine).as_posix() for path in pristine.rglob("*") if path.is_file()}
    touched = {path for patch in patches for path in patch.files}
    present = sorted(path for path in upstream | touched if (tree / path).is_file())
    edited = [path for path in present if path in touched or _text(tree / path) != _text(pristine / path)]

    with repository() as git:
        for path in upstream & (touched | set(edited)):
            git.write(path, (pristine / path).read_bytes())
        _commit(git, "--message=Upstream")
        commits = {_commit_patch(git, patch): patch for patch in patches}
        for path in edited:
            _amend(git, path, _text(tree / path), commits, target)
        try:
            git("rebase", "--interactive", "--autosquash", "--empty=keep", f"{next(iter(commits))}~")
        except GitError as error:
            raise FrozenVocabError(f"An edit touches the lines of two patches; move it apart ({error})") from error
        amended = git("rev-list", "--reverse", f"--max-count={len(patches)}", "HEAD").split()
        texts = [git("format-patch", *_FORMAT, "-1", commit) for commit in amended]
    for patch, text in zip(patches, texts, strict=True):
        patch.path.write_bytes(text.encode())
    _copy_overlay(series, tree, upstream | touched)


def _text(path: Path) -> bytes:
    return path.read_bytes().replace(b"\r\n", b"\n")


def _commit(git: Repository, *options: str, given: str = "") -> str:
    git("add", "--all", "--force")
    git("commit", "--allow-empty", *options, given=given)
    return git("rev-parse", "HEAD").strip()


def _commit_patch(git: Repository, patch: Patch) -> str:
    """A hunk that no longer fits, as after moving the pin, is left for the tree's edits to replace."""
    if not patch.text.startswith("From "):
        return _commit(git, "--file=-", given=patch.text)
    headers = git("mailinfo", ".git/reason", ".git/diff", given=patch.text)
    with contextlib.suppress(GitError):
        git("apply", "--reject", ".git/diff")
    for rejected in git.folder.rglob("*.rej"):
        rejected.unlink()
    fields = dict(line.split(": ", 1) for line in headers.splitlines() if line)
    reason = f"{fields['Subject']}\n\n{(git.folder / '.git/reason').read_text('utf-8')}"
    author = f"--author={fields['Author']} <{fields['Email']}>"
    return _commit(git, "--file=-", author, f"--date={fields['Date']}", given=reason)


def _amend(git: Repository, path: str, wanted: bytes, commits: dict[str, Patch], into: Patch | None) -> None:
    old, new = (git.folder / path).read_bytes().splitlines(keepends=True), wanted.splitlines(keepends=True)
    authors = [line.split()[0] for line in git("blame", "-l", "-s", "HEAD", "--", path).split("\n") if line]
    of_file = [commit for commit, patch in commits.items() if path in patch.files]
    fallback = [commit for commit, patch in commits.items() if patch is into] or of_file
    git.write(path, wanted)
    hunks = re.findall(r"^@@ -(\d+),?(\d*) \+(\d+),?(\d*) @@", git("diff", "--unified=0", "--", path), re.M)
    # From the end, so that the line numbers of those still to come hold.
    for hunk in reversed(hunks):
        before, after = _span(*hunk[:2]), _span(*hunk[2:])
        beside = authors[max(before.start - 1, 0) : before.stop + 1]
        owners = [commit for commit in (*authors[before], *beside) if commit in commits][:1] or fallback
        if len(owners) != 1:
            candidates = listed([commits[commit].name for commit in owners]) or "no patch touches that file"
            raise FrozenVocabError(f"Say with --into which patch takes {path} line {after.start + 1} ({candidates}).")
        old[before] = new[after]
        git.write(path, b"".join(old))
        _commit(git, f"--message=fixup! {owners[0]}")


def _span(line: str, count: str) -> slice:
    """A hunk names the line before it when it has none."""
    start = int(line) - (count != "0")
    return slice(start, start + int(count or 1))


def _copy_overlay(series: Series, tree: Path, not_ours: set[str]) -> None:
    """New files count if they lie beside one of ours, or anywhere below a folder that upstream lacks."""
    known = set(series.overlay())
    upstream_folders = {folder for path in not_ours for folder in Path(path).parents}
    for folder in {Path(path).parent for path in known}:
        found = (tree / folder).glob("*" if folder in upstream_folders else "**/*")
        known |= {p.relative_to(tree).as_posix() for p in found if p.suffix in _SOURCE_SUFFIXES} - not_ours
    for path in known:
        copy = series.folder / "overlay" / path
        if (tree / path).is_file():
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes((tree / path).read_bytes())
        else:
            copy.unlink()
