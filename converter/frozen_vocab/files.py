"""Reading files, with a message for each way in which they are commonly broken."""

import io
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from .errors import FrozenVocabError, reading


def check_readable(path: Path) -> None:
    """Recognises what a failed download leaves behind."""
    if not path.is_file():
        raise FrozenVocabError(f"{path} is {'a folder, not a file' if path.is_dir() else 'missing'}.")
    with reading(path, "a file"), path.open("rb") as file:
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
    return "".join(read_text_parts(path))


def read_text_parts(path: Path) -> Iterator[str]:
    with path.open("rb") as file:
        yield from _text_parts(file, path)


def decode_text(data: bytes, what: object) -> str:
    return "".join(_text_parts(io.BytesIO(data), what))


def _text_parts(file: BinaryIO, what: object) -> Iterator[str]:
    try:
        with io.TextIOWrapper(file, "utf-8-sig") as text:
            while part := text.read(1 << 20):
                if "\0" in part:
                    raise FrozenVocabError(
                        f"{what} holds zero bytes, as UTF-16 and binary files do. Save it as UTF-8 text."
                    )
                yield part
    except UnicodeDecodeError as error:
        near = error.object[max(error.start - 20, 0) : error.end + 20]
        raise FrozenVocabError(f"{what} is not UTF-8 (near {near!r}). Save it as UTF-8.") from error


def read_json(path: Path) -> dict[str, Any]:
    check_readable(path)
    with reading(path, "JSON"):
        content = json.loads(path.read_bytes())
    if not isinstance(content, dict):
        raise FrozenVocabError(f"{path} must hold a JSON object.")
    return content
