"""Writing an output so that the old one or the new one is whole, however the command ends."""

import contextlib
import errno
import glob
import json
import os
import re
import shutil
import tempfile
import time
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path

from filelock import FileLock, Timeout

from .errors import FrozenVocabError

# In the hidden folder that holds an output while it is made.
_NEW, _OLD, _LOCK = "partial", "replaced", "lock"
_SECONDS_TO_LOCK = 60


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


def check_room(path: Path, size: int) -> None:
    """Refuses work whose files would not fit beside `path`."""
    if (free := shutil.disk_usage(Path(os.path.realpath(path)).parent).free) < size:
        raise FrozenVocabError(
            f"{path} cannot be written: the work needs {size / 1e6:,.0f} MB there, and {free / 1e6:,.0f} MB are free. "
            "Free some space or choose another place."
        )


def _exists(path: Path) -> FrozenVocabError:
    return FrozenVocabError(f"{path} exists. Pass --force to replace it.")


@contextlib.contextmanager
def replacing(path: Path, force: bool = True, full_folder: bool = False) -> Iterator[Path]:
    """Yields a temporary path for a file or folder, which takes the place of `path` only once it is complete.

    A link stays, and its target is replaced. Without `force`, a file that has appeared meanwhile is left alone.
    A folder that is not empty is replaced only with `full_folder`.
    """
    target, holder = Path(os.path.realpath(path)), None
    try:
        with _hidden_folder(target) as holder:
            yield (temporary := holder / _NEW)
            if temporary.is_file():
                with temporary.open("r+b") as file:
                    os.fsync(file.fileno())
            if not force:
                _claim(target)
            if full_folder and target.is_dir():
                target.rename(holder / _OLD)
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


@contextlib.contextmanager
def _hidden_folder(target: Path) -> Iterator[Path]:
    """Its owner holds a lock in it, which the system lets go of if the process is killed."""
    prefix = f".{target.name[:40]}.{zlib.crc32(os.fsencode(target.name)):08x}."
    for left in target.parent.glob(f"{glob.escape(prefix)}*.partial"):
        with contextlib.suppress(OSError, Timeout, NotImplementedError):
            # One that is new and empty may belong to a process that is about to lock it.
            if any(p.name != _LOCK for p in left.iterdir()) or time.time() - left.stat().st_mtime > _SECONDS_TO_LOCK:
                FileLock(left / _LOCK).acquire(timeout=0).lock.release()
                _clear(left, target)
    holder = Path(tempfile.mkdtemp(prefix=prefix, suffix=".partial", dir=target.parent))
    try:
        with contextlib.ExitStack() as stack:
            with contextlib.suppress(NotImplementedError):  # where files cannot be locked, nobody clears it either
                stack.enter_context(FileLock(holder / _LOCK))
            yield holder
    finally:
        _clear(holder, target)


def _clear(holder: Path, target: Path) -> None:
    """The old folder is set aside only once the new one is whole, so a swap that was cut short can be finished."""
    if (holder / _OLD).exists() and not target.exists() and (holder / _NEW).exists():
        (holder / _NEW).rename(target)
    shutil.rmtree(holder, ignore_errors=True)


def _claim(path: Path) -> None:
    """Of two processes that make the same name, exactly one succeeds."""
    try:
        path.touch(exist_ok=False)
    except FileExistsError:
        raise _exists(path) from None
