"""Compares models in alternating runs, so that a machine's drift falls on all of them alike."""

import collections
import functools
import math
import shutil
import statistics
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from .. import __version__
from ..building.build import Build
from ..errors import FrozenVocabError, first_line
from ..formats.low_bit_types import FORK_ONLY_TYPES
from ..formats.model_names import fetch_gguf, open_gguf
from ..formats.shards import bytes_per_token
from ..inspection import ModelInfo, inspect, part_of
from ..machine import cpu_name
from ..progress import log, progress
from .measures import DEPTH, GENERATED_TOKENS, GREATER_DEPTH, SMALL_BATCH, STREAMS, Subject, kernel_rates
from .suites import SUITES
from .tasks import TASKS


@dataclass(frozen=True)
class Measure:
    label: str
    unit: str
    take: Callable[[Subject], float]
    context: int = 0  # that it needs


MEASURES = {
    "decode": Measure("decode", "tok/s", Subject.decode),
    "prefill": Measure("prefill", "tok/s", Subject.prefill),
    "generation": Measure("generation", "tok/s", Subject.generation),
    "first_token": Measure("first token", "ms", Subject.first_token),
    "peak_memory": Measure("peak memory", "MB", Subject.peak_memory),
}
FULL_MEASURES = MEASURES | {
    "decode_at_depth": Measure(
        f"decode at depth {DEPTH:,}", "tok/s", lambda s: s.decode_at_depth(DEPTH), DEPTH + GENERATED_TOKENS
    ),
    "decode_at_2048": Measure(
        f"decode at depth {GREATER_DEPTH:,}",
        "tok/s",
        lambda s: s.decode_at_depth(GREATER_DEPTH),
        GREATER_DEPTH + GENERATED_TOKENS,
    ),
    "small_batch": Measure(f"batches of {SMALL_BATCH}", "tok/s", Subject.small_batches),
    "server_generation": Measure("server generation", "tok/s", Subject.server_generation),
    "streams": Measure(f"{STREAMS} streams", "tok/s", Subject.streams),
}
TASK_MEASURES = {name: Measure(name, "tok/s", functools.partial(Subject.task, name=name)) for name in TASKS}
ALL_MEASURES = FULL_MEASURES | TASK_MEASURES


@dataclass
class _Column:
    info: ModelInfo
    build: str
    subject: Subject
    is_foreign: bool = False
    samples: dict[str, list[float]] = field(default_factory=lambda: collections.defaultdict(list), init=False)
    skipped: set[str] = field(default_factory=set, init=False)

    def take(self, key: str, measure: Measure) -> None:
        """Another project's tools may lack a flag, and a short context may end before the depth."""
        may_fail = self.is_foreign or self.info.context < measure.context
        if key in self.skipped or (self.subject.draft and key not in TASKS):
            return
        try:
            self.samples[key].append(measure.take(self.subject))
        except (FrozenVocabError, OSError) as error:
            if not may_fail:
                raise
            log.warning("No %s for %s on %s: %s", measure.label, self.info.path, self.build, first_line(error))
            self.skipped.add(key)

    @functools.cached_property
    def bytes_per_token(self) -> int:
        """An index stands in for the head."""
        info = self.info
        if info.index or info.vocabulary == "residuals":
            read = (tensor.size for tensor in info.tensors if part_of(tensor.name) not in ("embedding", "residuals"))
            return sum(read) + (info.index.size if info.index else 0)
        return bytes_per_token(open_gguf(info.path))

    @property
    def megabytes(self) -> float:
        return (self.info.size + (self.info.index.size if self.info.index else 0)) / 1e6


def _columns(infos: list[ModelInfo], threads: int, use_stock: bool, others: Sequence[Path]) -> Iterator[_Column]:
    patched, stock = Build(), Build(stock=True)
    if use_stock and not stock.is_finished() and any(map(_runs_on_stock, infos)):
        log.warning("The baseline is our build with its kernels off. For stock itself, run `fv build --stock`.")
    if others and not any(map(_runs_on_stock, infos)):
        raise FrozenVocabError("Another build can only run an ordinary model, and none was given.")
    for info in infos:
        plain, ours = replace(info, index=None), Subject(Path(info.path), patched.tools, threads, None)
        if use_stock and _runs_on_stock(info) and stock.is_finished():
            yield _Column(plain, stock.name, replace(ours, tools=stock.tools))
        elif use_stock and _runs_on_stock(info):
            yield _Column(plain, "ggml's kernels", replace(ours, kernel="ggml"))
        for other in others if _runs_on_stock(info) else ():
            yield _Column(plain, str(other), replace(ours, tools=_tools_in(other)), is_foreign=True)
        # A frozen vocabulary is its own index.
        yield _Column(plain, patched.name, replace(ours, index=ours.model if info.vocabulary == "residuals" else None))
        if info.index and info.index.fits:
            yield _Column(info, patched.name, replace(ours, index=Path(info.index.path)))
        elif info.index:
            log.warning("Leaving out the index %s: %s", info.index.path, info.index.problem)


def _tools_in(folder: Path) -> Path:
    for place in (folder, folder / "bin", folder / "build" / "bin"):
        if shutil.which("llama-bench", path=place):
            return place.absolute()
    raise FrozenVocabError(f"{folder} holds no llama-bench. Name a built llama.cpp, or the folder of its tools.")


def compare(
    paths: Sequence[str],
    suite: str,
    threads: int,
    rounds: int,
    keys: Sequence[str],
    use_stock: bool,
    others: Sequence[Path],
    draft: str | None = None,
) -> dict[str, Any]:
    """With no paths, it compares the seeded models of `suite`. `others` are further builds of llama.cpp."""
    infos, patched = [inspect(fetch_gguf(path)) for path in paths], Build()
    draft_path = fetch_gguf(draft) if draft else None
    tools = patched.ensure()
    columns = list(_columns(infos or list(map(inspect, SUITES[suite](tools))), threads, use_stock, others))
    if draft_path:
        columns.append(replace(columns[-1], subject=replace(columns[-1].subject, draft=draft_path)))
    measures = {key: measure for key, measure in ALL_MEASURES.items() if key in keys or key == "decode"}
    turns = [(key, column) for _ in range(rounds) for key in measures for column in columns]
    for key, column in progress(turns, "Measuring", unit="run", leave=False):
        column.take(key, measures[key])
        if key == "decode":
            (read,) = kernel_rates(tools, threads, column.bytes_per_token)
            column.samples["read_rate"].append(read["read_gb_per_s"])

    models, first = [], columns[0]
    for column in columns:
        info, samples = column.info, column.samples
        rates = zip(samples["decode"], samples["read_rate"], strict=False)
        shares = [tokens * column.bytes_per_token / (limit * 1e9) for tokens, limit in rates]
        models.append(
            {
                "model": info.path,
                "arm": info.arm,
                "type": info.body_type,
                "build": column.build,
                "index": info.index.path if info.index else None,
                "draft": str(column.subject.draft) if column.subject.draft else None,
                "same_text": column.subject.answers == columns[-2].subject.answers if column.subject.draft else None,
                **{key: _summary(samples[key], first.samples[key], m.unit) for key, m in measures.items()},
                "file_size": _summary([column.megabytes], [first.megabytes], "MB"),
                "read_gb_per_s": statistics.median(samples["read_rate"]),
                "share_of_read_limit": statistics.median(shares) if shares else None,
            }
        )
    return {
        "cpu": cpu_name(),
        "kernel": read["variant"],
        "threads": threads,
        "commit": patched.series.pin.commit,
        "version": __version__,
        "rounds": rounds,
        "seeded_random_weights": not paths,
        "models": models,
    }


def _runs_on_stock(info: ModelInfo) -> bool:
    is_ours = info.format_version is not None or info.vocabulary == "residuals"
    return not is_ours and not any(tensor.type in FORK_ONLY_TYPES for tensor in info.tensors)


def _summary(values: list[float], firsts: list[float], unit: str) -> dict[str, Any] | None:
    """A ratio is to the first model's run in the same round."""
    if not values:
        return None
    ratios = [value / first for value, first in zip(values, firsts, strict=False)] or [math.nan]
    return {
        "unit": unit,
        "median": statistics.median(values),
        "min": min(values),
        "max": max(values),
        "ratio": statistics.median(ratios),
        "min_ratio": min(ratios),
        "max_ratio": max(ratios),
        "runs": values,
    }
