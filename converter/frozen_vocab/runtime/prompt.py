"""Joins what `fv run` is given into one prompt: piped text, then files, then the words of the command line."""

import codecs
import contextlib
import errno
import os
import select
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path

from ..errors import FrozenVocabError
from ..files import decode_text
from ..formats.limits import MAX_PROMPT_BYTES, check_limit
from ..progress import log
from .command_line import CommandLine

_STANDARD_INPUT = 0
_SECONDS_BEFORE_A_NOTE = 3


def take_prompt(line: CommandLine, reads_input: bool) -> bytes:
    """-p keeps llama.cpp's escapes, such as \\n. In the rest a backslash stays one."""

    def literal(text: bytes) -> bytes:
        return text.replace(b"\\", b"\\\\") if line.settings.escapes else text

    files, binary_files, prompts = map(line.take, ("--file", "--binary-file", "--prompt"))
    parts = [_checked_text(_read(name), name) for name in files] + list(map(_read, binary_files))
    if reads_input and not any(map(_is_standard_input, files + binary_files)):
        parts.insert(0, decode_text(_read_input(), "The piped text").removesuffix("\n").encode())
    parts = [*map(literal, parts), *map(os.fsencode, prompts), literal(os.fsencode(" ".join(line.bare)))]
    *earlier, last = [part for part in parts if part] or [b""]
    return b"".join(part + (b"\n" if part.endswith(b"\n") else b"\n\n") for part in earlier) + last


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


def _checked_text(data: bytes, name: str) -> bytes:
    """Byte for byte, but for the mark of its encoding that an editor may put first."""
    decode_text(data, name)
    return data.removeprefix(codecs.BOM_UTF8)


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


def _read_input() -> bytes:
    """To its end, however slowly it comes."""
    if os.isatty(_STANDARD_INPUT):
        return b""
    note = "Waiting for text on standard input. Add </dev/null if there is none."
    timer, data = threading.Timer(_SECONDS_BEFORE_A_NOTE, log.warning, [note]), bytearray()
    timer.start()
    try:
        while chunk := _next_input():
            timer.cancel()
            data += chunk
            check_limit("The piped text", "the size in bytes", len(data), MAX_PROMPT_BYTES)
    finally:
        timer.cancel()
    return bytes(data)


def _next_input() -> bytes:
    while True:
        try:
            return os.read(_STANDARD_INPUT, 1 << 16)
        except BlockingIOError:  # some programs hand on a pipe that does not wait
            select.select([_STANDARD_INPUT], [], [])
        except OSError as error:
            if error.errno != errno.EBADF:  # it is closed, or unreadable as under nohup
                raise
            return b""
