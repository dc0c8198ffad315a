"""Makes a model's code index and measures it."""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..building.build import Build
from ..errors import FrozenVocabError
from ..files import check_output, replacing
from ..formats import index_file
from ..formats.gguf_file import GgufFile
from ..formats.limits import MAX_INDEXED_WIDTH, MAX_VOCABULARY, check_limit
from ..formats.shards import fetch_gguf, open_shards
from ..inspection import design_of
from ..machine import default_threads
from ..progress import progress
from ..runtime.sample import Sampler
from .fit import fit
from .head import Head

_HIDDEN_STATES = 2048
_CHECKED_POSITIONS = 384
_TOO_SMALL = "quicker to read whole"  # the runtime's words
_LITTLE_GAIN = 1.1
_LEAST_AGREEMENT, _MOST_KL = 0.99, 0.02


@dataclass(frozen=True)
class IndexReport:
    model: str
    path: str
    size: int  # in bytes
    positions: int
    same_top_token: float  # a share of those positions
    mean_kl: float  # in nats, from the plain head
    gain: float  # decoding speed, as a ratio to the plain head's
    warnings: tuple[str, ...]


def index(
    model: str | os.PathLike[str],
    output: str | os.PathLike[str] | None = None,
    *,
    threads: int | None = None,
    force: bool = False,
) -> IndexReport:
    """Writes a GGUF's code index, by default beside it, and measures it. The arguments are `fv index`'s."""
    if threads is not None and threads < 1:
        raise FrozenVocabError(f"threads must be at least 1, not {threads}.")
    shards = open_shards(GgufFile(fetch_gguf(model)))
    _check_model(shards[0])
    source, threads = shards[0].path, threads or default_threads()
    path = index_file.beside(source) if output is None else Path(output)
    force = force or output is None or index_file.is_index(path)
    check_output(path, force, [shard.path for shard in shards])

    with replacing(path, force) as temporary:
        tools = Build().ensure()
        sampler = Sampler(source, tools, threads)
        with progress(None, "Sampling", total=100, bar_format="{l_bar}{bar}| {elapsed}<{remaining}") as bar:

            def advance(share: float) -> None:
                bar.update(min(share, 100 - bar.n))

            name, hidden_states = sampler.hidden_states(_HIDDEN_STATES, lambda share: advance(60 * share))
            bar.set_description("Fitting")
            head = Head(next(shard for shard in shards if name in shard.tensors), name, tools)
            tables = fit(head, hidden_states.reshape(-1, head.width), threads, lambda share: advance(15 * share))
            if not (np.isfinite(tables.prior).all() and np.isfinite(tables.scale).all()):
                raise FrozenVocabError(f"{source}: {name} holds values that are not finite.")
            index_file.write(temporary, tables, name, index_file.fingerprint(shards, name))
            bar.set_description("Checking")
            figures, errors = sampler.check(temporary, _CHECKED_POSITIONS, lambda share: advance(24 * share))
            advance(100)
        # The runtime gives a reason whenever it does not use an index.
        reason = next((line for line in errors.splitlines() if line.startswith("code index:")), None)
        if reason and _TOO_SMALL not in reason:
            raise FrozenVocabError(f"{source} cannot use an index. The runtime says: {reason}")

    same, kl, gain = figures["same_top_token"], figures["mean_kl"], 1.0 if reason else figures["gain"]
    warnings = []
    if reason:
        warnings.append("This model gains nothing: its output matrix is so small that the runtime ignores the index.")
    elif gain < _LITTLE_GAIN:
        warnings.append("This model gains little: most of its time goes to its layers, which an index leaves alone.")
    if same < _LEAST_AGREEMENT or kl > _MOST_KL:
        warnings.append("The index changes this model's answers more than it should. Delete it to keep them exact.")
    return IndexReport(str(source), str(path), path.stat().st_size, figures["positions"], same, kl, gain, (*warnings,))


def _check_model(file: GgufFile) -> None:
    if file.architecture == index_file.ARCHITECTURE:
        raise FrozenVocabError(f"{file.path} is an index. Name its model.")
    if (design := design_of(file)).has_codes:
        raise FrozenVocabError(f"{file.path} is {design}: its head is made of codes already, and needs no index.")
    check_limit(file.path, "the width", file.value("embedding_length"), MAX_INDEXED_WIDTH)
    check_limit(file.path, "the vocabulary", file.vocabulary_size, MAX_VOCABULARY)
