"""Reading text, and writing output so that it is either whole or absent."""

import contextlib
import errno
import io
import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator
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


def write_json(path: Path, content: object, indent: int | None = 2) -> None:
    with replacing(path) as temporary:
        temporary.write_text(json.dumps(content, indent=indent, ensure_ascii=False) + "\n", "utf-8")


def check_output(path: Path, force: bool, inputs: Iterable[Path] = ()) -> None:
    """Refuses an output file before any work is done."""
    if path.is_dir():
        raise FrozenVocabError(f"{path} is a folder. Name the file to write.")
    if path.exists() and any(source.exists() and path.samefile(source) for source in inputs):
        raise FrozenVocabError(f"{path} is one of the inputs. Choose another name for the output.")
    if path.exists() and not path.is_file():
        raise FrozenVocabError(f"{path} is a pipe or a device, and the output must be a regular file.")
    if os.path.lexists(path) and not force:
        raise _exists(path)
    if not path.parent.is_dir():
        raise FrozenVocabError(f"{path} cannot be written: there is no folder {path.parent}.")


def _exists(path: Path) -> FrozenVocabError:
    return FrozenVocabError(f"{path} exists. Pass --force to replace it.")


@contextlib.contextmanager
def replacing(path: Path, force: bool = True) -> Iterator[Path]:
    """Yields a temporary path for a file or folder, which takes the place of `path` only once it is complete.

    A link stays, and its target is replaced. Without `force`, a file that has appeared meanwhile is left alone.
    """
    target, holder = Path(os.path.realpath(path)), None
    try:
        holder = Path(tempfile.mkdtemp(prefix=f".{target.name[:40]}.", suffix=".partial", dir=target.parent))
        temporary = holder / "partial"
        yield temporary
        if temporary.is_file():
            with temporary.open("r+b") as file:
                os.fsync(file.fileno())
        if not force:
            _claim(target)
        temporary.replace(target)
    except OSError as error:
        if (
            holder
            and error.filename
            and not Path(error.filename).is_relative_to(holder)
            and error.filename != str(target)
        ):
            raise  # it names another file
        # numpy reports a write that a full disk cut short with no error number.
        if error.errno is None and re.fullmatch(r"\d+ requested and \d+ written", str(error)):
            error.errno, error.strerror = errno.ENOSPC, os.strerror(errno.ENOSPC)
        cure = "Free some space or choose" if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG) else "Choose"
        raise FrozenVocabError(f"{path} cannot be written: {error.strerror or error}. {cure} another place.") from error
    finally:
        if holder:
            shutil.rmtree(holder, ignore_errors=True)


def _claim(path: Path) -> None:
    """Of two processes that make the same name, exactly one succeeds."""
    try:
        path.touch(exist_ok=False)
    except FileExistsError:
        raise _exists(path) from None
