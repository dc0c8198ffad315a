"""The one error that users are meant to read."""

import contextlib
import errno
import importlib.util
import unicodedata
from collections.abc import Iterator

# The dependencies that frozen-vocab has and frozen-vocab-core lacks. The wheels are split by this list.
HEAVY_PACKAGES = (
    "accelerate",
    "cmake",
    "matplotlib",
    "ninja",
    "peft",
    "pip",
    "pyarrow",
    "scipy",
    "tokenizers",
    "torch",
    "transformers",
)

_BIDI_CONTROLS = ("LRE", "RLE", "LRO", "RLO", "PDF", "LRI", "RLI", "FSI", "PDI")


class FrozenVocabError(Exception):
    """A problem with the input or the machine. The message names the cause and, where there is one, the cure."""


def first_line(error: BaseException) -> str:
    return next(iter(str(error).strip().splitlines()), type(error).__name__)[:300]


@contextlib.contextmanager
def reading(what: object, kind: str) -> Iterator[None]:
    """Names the file when a library fails to parse it; parsers raise all sorts of errors on damaged input."""
    try:
        yield
    except (FrozenVocabError, MemoryError, ImportError):
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):  # parsers seek to absurd places
            raise FrozenVocabError(f"{what} cannot be read: {error.strerror}.") from error
        raise FrozenVocabError(
            f"{what} cannot be read as {kind} ({first_line(error)}). If it is damaged or cut short, fetch it again."
        ) from error


@contextlib.contextmanager
def explaining_missing_packages() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        if error.name not in HEAVY_PACKAGES:
            raise
        raise FrozenVocabError(
            f"This needs {error.name}, which frozen-vocab-core leaves out. Run `pip install frozen-vocab`."
        ) from error


def require_packages(*names: str) -> None:
    """For those that another process will import."""
    with explaining_missing_packages():
        for name in names:
            if not importlib.util.find_spec(name):
                raise ModuleNotFoundError(name=name)


def printable(text: object, kept: str = "") -> str:
    """Spells out the characters that a terminal or an SVG would act on, since a model's own text may hold any."""

    def acts(character: str) -> bool:
        reorders = unicodedata.bidirectional(character) in _BIDI_CONTROLS
        return reorders or unicodedata.category(character) in ("Cc", "Cs", "Zl", "Zp") or character in "\ufffe\uffff"

    return "".join(ascii(c)[1:-1] if c not in kept and acts(c) else c for c in str(text))


def listed(names: list[str], most: int = 4) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")
