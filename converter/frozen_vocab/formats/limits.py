"""The largest sizes accepted. They are checked from headers, before anything is allocated."""

from ..errors import FrozenVocabError

MAX_VOCABULARY = 4_194_304
MAX_LENGTH = 32_768  # of a matrix row; past it the 1.6-bit kernel's 32-bit sums could overflow
MAX_LAYERS = 512  # llama.cpp's own limit
MAX_CONTEXT = 16_777_216
MAX_PROMPT_BYTES = 16_000_000  # more tokens than a context holds
MAX_INDEXED_WIDTH = 8192  # the fit holds several matrices of this size squared
MAX_BITS = 1024  # past it the head's 16-bit sums could overflow


def check_limit(where: object, what: str, value: int, limit: int) -> None:
    if value > limit:
        raise FrozenVocabError(f"{where}: {what} is {value:,}, past the limit of {limit:,}.")


def check_bits(where: object, bits: int) -> None:
    if bits % 8 or not 0 < bits <= MAX_BITS:
        raise FrozenVocabError(f"{where}: codes must have a multiple of 8 bits, up to {MAX_BITS:,}; not {bits:,}.")
