"""Reading text, and writing output so that it is either whole or absent."""

import contextlib
import json
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from .errors import FrozenVocabError, reading


def check_readable(path: Path) -> None:
    """Recognises what a failed download leaves behind."""
    if not path.is_file():
        raise FrozenVocabError(f"{path} is {'a folder, not a file' if path.is_dir() else 'missing'}.")
    with path.open("rb") as file:
        head = file.read(256)
    if not head:
        raise FrozenVocabError(f"{path} is empty. Fetch or write it again.")
    if head.startswith(b"version https://git-lfs"):
        raise FrozenVocabError(f"{path} is a Git LFS pointer, not the file itself. Run `git lfs pull` beside it.")
    if head.lstrip().lower().startswith((b"<!doctype html", b"<html")):
        raise FrozenVocabError(f"{path} is an HTML page, not the file itself. Use the page's download link.")


def is_gguf(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(4) == b"GGUF"


def check_gguf(path: Path) -> None:
    check_readable(path)
    if not is_gguf(path):
        raise FrozenVocabError(f"{path} is not a GGUF file. Checkpoints go through fv-convert first.")


def read_text(path: Path) -> str:
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise FrozenVocabError(f"{path} is not UTF-8 (byte {error.start}). Save it as UTF-8.") from error
    if "\0" in text:
        raise FrozenVocabError(f"{path} holds zero bytes, as UTF-16 and binary files do. Save it as UTF-8 text.")
    return text


def read_json(path: Path) -> dict[str, Any]:
    check_readable(path)
    with reading(path, "JSON"):
        content = json.loads(path.read_bytes())
    if not isinstance(content, dict):
        raise FrozenVocabError(f"{path} must hold a JSON object.")
    return content


def write_json(path: Path, content: object, indent: int | None = 2) -> None:
    with replacing(path) as temporary:
        temporary.write_text(json.dumps(content, indent=indent, ensure_ascii=False) + "\n", "utf-8")


def check_output(path: Path, force: bool, inputs: Iterable[Path] = ()) -> None:
    """Refuses an output file before any work is done."""
    if path.is_dir():
        raise FrozenVocabError(f"{path} is a folder. Name the file to write.")
    if path.exists() and any(source.exists() and path.samefile(source) for source in inputs):
        raise FrozenVocabError(f"{path} is one of the inputs. Choose another name for the output.")
    if path.exists() and not force:
        raise FrozenVocabError(f"{path} exists. Pass --force to replace it.")
    if not path.parent.is_dir():
        raise FrozenVocabError(f"{path} cannot be written: there is no folder {path.parent}.")


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a temporary path for a file or folder, which takes the name `path` only once it is complete."""
    try:
        holder = Path(tempfile.mkdtemp(prefix=f".{path.name[:100]}.", suffix=".partial", dir=path.parent))
        try:
            temporary = holder / "partial"
            yield temporary
            if temporary.is_file():
                with temporary.open("r+b") as file:
                    os.fsync(file.fileno())
            temporary.replace(path)
        finally:
            shutil.rmtree(holder, ignore_errors=True)
    except OSError as error:
        raise FrozenVocabError(
            f"{path} cannot be written: {error.strerror or error}. Free some space or choose another folder."
        ) from error
