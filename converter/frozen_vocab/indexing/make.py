"""Makes a model's code index and measures it."""

import functools
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..building.build import Build
from ..errors import FrozenVocabError
from ..formats import index_file
from ..formats.gguf_file import GgufFile
from ..formats.limits import MAX_INDEXED_WIDTH, MAX_VOCABULARY, check_limit
from ..formats.model_names import open_gguf
from ..formats.residuals import is_frozen
from ..formats.shards import shard_with
from ..inspection import design_of
from ..machine import default_threads
from ..outputs import check_output, replacing
from ..progress import Stages
from ..runtime.report import runtime_report
from ..runtime.sample import Sampler
from .fit import fit
from .head import Head
from .places import place_for_index

_HIDDEN_STATES = 2048
CHECKED_POSITIONS = 384
_TOO_SMALL = "quicker to read whole"  # the runtime's words
_LITTLE_GAIN = 1.1
_LEAST_AGREEMENT, _MOST_KL = 0.99, 0.01
MORE_ROWS = 4  # times as many are tried before an index counts as failed


@dataclass(frozen=True)
class IndexReport:
    model: str
    path: str
    size: int  # in bytes
    positions: int
    same_top_token: float  # a share of those positions
    mean_kl: float  # in nats, from the plain head
    gain: float  # the bytes that the plain model reads for a token, over those that it reads with the index
    warnings: tuple[str, ...]
    passed_check: bool = True


def index(
    model: str | os.PathLike[str],
    output: str | os.PathLike[str] | None = None,
    *,
    threads: int | None = None,
    force: bool = False,
) -> IndexReport:
    """Writes a GGUF's code index, by default where `fv run` finds it, and measures it. See `fv index`."""
    if threads is not None and threads < 1:
        raise FrozenVocabError(f"threads must be at least 1, not {threads}.")
    shards = open_gguf(model)
    _check_model(shards[0])
    source, threads = shards[0].path, threads or default_threads()
    path = place_for_index(shards) if output is None else Path(output)
    force = force or output is None or index_file.is_index(path)
    check_output(path, force, [shard.path for shard in shards])

    with replacing(path, force) as temporary:
        tools = Build().ensure("fv-sample", "fv-inspect")
        sampler, usual = Sampler(source, tools, threads), runtime_report(tools, source, "off")["index"]
        with Stages() as stages:
            name, hidden_states = sampler.hidden_states(_HIDDEN_STATES, stages.begin("Sampling", 60))
            head = Head(shard_with(shards, name), name, tools)
            states = hidden_states.reshape(-1, head.width)
            tables = fit(head, states, usual["code_bits"], threads, stages.begin("Fitting", 15))
            if not (np.isfinite(tables.prior).all() and np.isfinite(tables.scale).all()):
                raise FrozenVocabError(f"{source}: {name} holds values that are not finite.")
            write = functools.partial(index_file.write, temporary, tables, name, index_file.fingerprint(shards, name))
            usual_rows = usual["fewest_rows"]
            trial = _try(write, usual_rows, sampler, temporary, stages.begin("Checking", 25))
            if not trial.check.passed_check:
                second = _try(write, MORE_ROWS * usual_rows, sampler, temporary, lambda _: None)
                trial = trial if second.is_ignored else second
            write(trial.fewest_rows, trial.check)

    size, check = path.stat().st_size, trial.check
    # Decoding waits on memory, and a count of bytes cannot be inflated by a busy machine.
    saved = usual["head_bytes"] * (1 - trial.computed_rows / head.tokens) - size
    gain = 1.0 if trial.is_ignored else usual["token_bytes"] / (usual["token_bytes"] - saved)
    warnings = []
    if not check.passed_check:
        warnings.append("The index changes this model's answers too much, so it is used only where FV_INDEX names it.")
    elif trial.is_ignored:
        warnings.append("This model gains nothing: its output matrix is so small that the runtime ignores the index.")
    elif gain < _LITTLE_GAIN:
        warnings.append("This model gains little: most of its time goes to its layers, which an index leaves alone.")
    figures = trial.positions, check.same_top_token, check.mean_kl, gain
    return IndexReport(str(source), str(path), size, *figures, (*warnings,), check.passed_check)


@dataclass(frozen=True)
class _Trial:
    fewest_rows: int
    positions: int
    computed_rows: int  # for a token, on average
    check: index_file.Check
    is_ignored: bool  # by the runtime, since it would save nothing


def _try(
    write: Callable[[int], None], fewest_rows: int, sampler: Sampler, path: Path, advance: Callable[[float], object]
) -> _Trial:
    write(fewest_rows)
    figures, errors = sampler.check(path, CHECKED_POSITIONS, advance)
    # The runtime gives a reason whenever it does not use an index.
    reason = next((line for line in errors.splitlines() if line.startswith("code index:")), None)
    if reason and _TOO_SMALL not in reason:
        raise FrozenVocabError(f"{sampler.model} cannot use an index. The runtime says: {reason}")
    check = index_file.Check(figures["same_top_token"], figures["mean_kl"], passes_check(figures))
    return _Trial(fewest_rows, figures["positions"], figures["computed_rows"], check, reason is not None)


def passes_check(figures: Mapping[str, float]) -> bool:
    return figures["same_top_token"] >= _LEAST_AGREEMENT and figures["mean_kl"] <= _MOST_KL


def _check_model(file: GgufFile) -> None:
    if file.architecture == index_file.ARCHITECTURE:
        raise FrozenVocabError(f"{file.path} is an index. Name its model.")
    if is_frozen([file]):
        raise FrozenVocabError(f"{file.path} has a frozen vocabulary, which is its own index.")
    if (design := design_of(file)).has_codes:
        raise FrozenVocabError(f"{file.path} is {design}: its head is made of codes already, and needs no index.")
    check_limit(file.path, "the width", file.value("embedding_length"), MAX_INDEXED_WIDTH)
    check_limit(file.path, "the vocabulary", file.vocabulary_size, MAX_VOCABULARY)
