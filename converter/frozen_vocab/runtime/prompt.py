"""Joins what `fv run` is given into one prompt: piped text, then files, then the words of the command line."""

import contextlib
import os
import queue
import stat
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path

from ..errors import FrozenVocabError
from ..files import decode_text
from ..formats.limits import MAX_PROMPT_BYTES, check_limit
from ..progress import log
from .flags import Flags

_STANDARD_INPUT = 0
_PATIENCE_SECONDS = 3
_PAUSE_SECONDS = 15  # once text has begun to come


def take_prompt(flags: Flags, reads_input: bool) -> bytes:
    """-p and -f keep llama.cpp's escapes, such as \\n. In the rest a backslash stays one."""

    def literal(text: bytes) -> bytes:
        return text if flags.is_off("--escape") else text.replace(b"\\", b"\\\\")

    files, binary_files, prompts = map(flags.take, ("--file", "--binary-file", "--prompt"))
    parts = [_as_text(_read(name), name) for name in files] + list(map(_read, binary_files))
    if reads_input and not any(map(_is_standard_input, files + binary_files)):
        piped = _read_input(may_be_idle=bool(parts or prompts))
        parts.insert(0, literal(_as_text(piped, "The piped text")))
    parts += [*map(os.fsencode, prompts), literal(os.fsencode(" ".join(flags.bare)))]
    return b"\n\n".join(part for part in parts if part)


@contextlib.contextmanager
def as_file(prompt: bytes) -> Iterator[str]:
    """A command line holds too little, and other users can read it."""
    content = prompt + b"\n"  # which the tool strips
    if os.name == "posix":  # the tool replaces this process, so nothing would be left to delete a name
        with tempfile.TemporaryFile() as file:
            file.write(content)
            file.seek(0)
            os.set_inheritable(file.fileno(), True)
            yield f"/dev/fd/{file.fileno()}"
    else:
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, "prompt")).write_bytes(content)
            yield str(path)


def _as_text(data: bytes, what: str) -> bytes:
    return decode_text(data, what).removesuffix("\n").encode()


def _read(name: str) -> bytes:
    try:
        with Path(name).open("rb") as file:
            data = file.read(MAX_PROMPT_BYTES + 1)
    except OSError as error:
        raise FrozenVocabError(f"{name} cannot be read: {error.strerror}.") from error
    check_limit(name, "the size in bytes", len(data), MAX_PROMPT_BYTES)
    return data


def _is_standard_input(name: str) -> bool:
    with contextlib.suppress(OSError):
        return os.path.samestat(Path(name).stat(), os.fstat(_STANDARD_INPUT))
    return False


def _read_input(may_be_idle: bool) -> bytes:
    """A script that passes -p may leave its input open, and never write to it."""
    try:
        is_file = stat.S_ISREG(os.fstat(_STANDARD_INPUT).st_mode)
    except OSError:  # it is closed
        return b""
    # A file that is partly read belongs to a loop such as `while read line`.
    if os.isatty(_STANDARD_INPUT) or (may_be_idle and is_file and os.lseek(_STANDARD_INPUT, 0, os.SEEK_CUR)):
        return b""
    chunks, data = queue.Queue[bytes](maxsize=16), bytearray()
    threading.Thread(target=_pass_input, args=(chunks,), daemon=True).start()
    while True:
        patience = _PAUSE_SECONDS if data else _PATIENCE_SECONDS
        try:
            chunk = chunks.get(timeout=patience)
        except queue.Empty:
            if may_be_idle:
                log.warning(
                    "Standard input was silent for %d seconds, so the rest of it is left out. "
                    "Give the prompt without -p to wait for it, or add </dev/null to skip it.",
                    patience,
                )
                return bytes(data)
            if not data:
                log.warning("Waiting for text on standard input. Add </dev/null if there is none.")
            chunk = chunks.get()
        if not chunk:
            return bytes(data)
        data += chunk
        check_limit("The piped text", "the size in bytes", len(data), MAX_PROMPT_BYTES)


def _pass_input(chunks: "queue.Queue[bytes]") -> None:
    with contextlib.suppress(OSError):  # as under nohup, which leaves it unreadable
        while chunk := os.read(_STANDARD_INPUT, 1 << 16):
            chunks.put(chunk)
    chunks.put(b"")
