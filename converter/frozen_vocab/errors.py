"""The one error that users are meant to read."""

import contextlib
from collections.abc import Iterator


class FrozenVocabError(Exception):
    """A problem with the input or the machine. The message names the cause and, where there is one, the cure."""


def first_line(error: BaseException) -> str:
    return next(iter(str(error).strip().splitlines()), type(error).__name__)[:300]


@contextlib.contextmanager
def reading(what: object, kind: str) -> Iterator[None]:
    """Names the file when a library fails to parse it; parsers raise all sorts of errors on damaged input."""
    try:
        yield
    except (FrozenVocabError, MemoryError):
        raise
    except Exception as error:
        raise FrozenVocabError(
            f"{what} cannot be read as {kind} ({first_line(error)}). If it is damaged or cut short, fetch it again."
        ) from error


def listed(names: list[str], most: int = 4) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")
