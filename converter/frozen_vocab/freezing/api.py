"""Freezing, as the package offers it."""

from collections.abc import Sequence
from pathlib import Path

from ..corpus.documents import as_paths
from ..errors import FrozenVocabError
from ..formats.types import StrPath
from ..machine import default_threads
from .gguf import Settings, freeze_gguf
from .plan import SAMPLE_TOKENS, USUAL_WEIGHT_BITS
from .report import FreezeReport

_USUAL_CODE_BITS = 1024
_MOST_WEIGHT_BITS = 8
_MOST_SAMPLE_TOKENS = 131_072  # each keeps its hidden state in memory


def freeze(
    source: StrPath,
    output: StrPath,
    *,
    weight_bits: float | None = None,
    bits: int | None = None,
    data: StrPath | Sequence[StrPath] = (),
    text_field: str = "text",
    tokens: int = SAMPLE_TOKENS,
    seed: int = 0,
    config: StrPath | None = None,
    tokenizer: StrPath | None = None,
    threads: int | None = None,
    force: bool = False,
) -> FreezeReport:
    """Gives a model a frozen vocabulary, and measures it. See `fv freeze`.

    An output that ends in .gguf is a model to run. Any other is a folder with the paper's arm B, to train.
    """
    for name, value, least in (("tokens", tokens, 1), ("threads", threads, 1), ("seed", seed, 0)):
        if value is not None and value < least:
            raise FrozenVocabError(f"{name} must be at least {least}, not {value}.")
    files = as_paths(data)
    if Path(output).suffix.lower() != ".gguf":
        if weight_bits is not None:
            raise FrozenVocabError(f"--weight-bits is for an output that ends in .gguf, and {output} is a folder.")
        from .folder import freeze_to_folder

        bits = _USUAL_CODE_BITS if bits is None else bits
        return freeze_to_folder(
            source, output, bits, files, text_field, tokens, seed, config, tokenizer, threads, force
        )

    if given := [name for name, v in (("bits", bits), ("config", config), ("tokenizer", tokenizer)) if v is not None]:
        raise FrozenVocabError(f"--{given[0]} is for an output that is a folder. For a GGUF, set --weight-bits.")
    weight_bits = USUAL_WEIGHT_BITS if weight_bits is None else weight_bits
    if not 1 < weight_bits <= _MOST_WEIGHT_BITS:
        raise FrozenVocabError(f"--weight-bits must be over 1 and at most {_MOST_WEIGHT_BITS}, not {weight_bits}.")
    if tokens > _MOST_SAMPLE_TOKENS:
        raise FrozenVocabError(f"For a GGUF, tokens must be at most {_MOST_SAMPLE_TOKENS:,}, not {tokens:,}.")
    from ..models import open_model

    settings = Settings(weight_bits, files, text_field, tokens, seed, threads or default_threads())
    return freeze_gguf(open_model(source), output, settings, force)
