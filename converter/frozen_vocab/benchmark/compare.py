"""Compares models in alternating runs, so that a machine's drift falls on all of them alike."""

import importlib.metadata
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..building.build import Build
from ..inspection import ModelInfo, inspect, part_of
from ..machine import cpu_name
from ..progress import log, progress
from .measures import DEPTH, Subject, kernel_rates
from .suites import SUITES


@dataclass(frozen=True)
class Measure:
    label: str
    unit: str
    take: Callable[[Subject], float]


MEASURES = {
    "decode": Measure("decode", "tok/s", Subject.decode),
    "prefill": Measure("prefill", "tok/s", Subject.prefill),
    "generation": Measure("generation", "tok/s", Subject.generation),
    "first_token": Measure("first token", "ms", Subject.first_token),
    "peak_memory": Measure("peak memory", "MB", Subject.peak_memory),
}
FULL_MEASURES = MEASURES | {
    "decode_at_depth": Measure(f"decode at depth {DEPTH:,}", "tok/s", Subject.decode_at_depth),
    "server_generation": Measure("server generation", "tok/s", Subject.server_generation),
}


def compare(
    paths: Sequence[Path], suite: str, threads: int, rounds: int, full: bool, use_stock: bool
) -> dict[str, Any]:
    """With no paths, it compares the seeded models of `suite`."""
    infos = list(map(inspect, paths))
    patched, stock = Build(), Build(stock=True)
    tools = patched.ensure()
    infos = infos or list(map(inspect, SUITES[suite](tools)))
    baseline = stock if use_stock and stock.is_finished() else patched
    if use_stock and baseline is patched and any(_runs_on_stock(info) for info in infos):
        log.warning("Ordinary models run on the patched build. For the true baseline, run `fv build --stock`.")
    infos = [entry for info in infos for entry in _plain_and_indexed(info)]
    builds = [baseline if _runs_on_stock(info) and not info.index else patched for info in infos]
    subjects = [
        Subject(Path(info.path), build.tools, threads, Path(info.index.path) if info.index else None)
        for info, build in zip(infos, builds, strict=True)
    ]

    measures = FULL_MEASURES if full else MEASURES
    samples: dict[str, list[list[float]]] = {key: [[] for _ in infos] for key in (*measures, "read_rate")}
    turns = [(key, index) for _ in range(rounds) for key in measures for index in range(len(infos))]
    for key, index in progress(turns, "Measuring", unit="run", leave=False):
        samples[key][index].append(measures[key].take(subjects[index]))
        if key == "decode":
            (read,) = kernel_rates(tools, threads, _bytes_per_token(infos[index]))
            samples["read_rate"][index].append(read["read_gb_per_s"])

    models = []
    for index, (info, build) in enumerate(zip(infos, builds, strict=True)):
        rates = zip(samples["decode"][index], samples["read_rate"][index], strict=True)
        models.append(
            {
                "model": info.path,
                "arm": info.arm,
                "type": info.body_type,
                "build": build.name,
                "index": info.index.path if info.index else None,
                **{key: _summary(samples[key][index], samples[key][0], m.unit) for key, m in measures.items()},
                "file_size": _summary(
                    [(info.size + (info.index.size if info.index else 0)) / 1e6], [infos[0].size / 1e6], "MB"
                ),
                "read_gb_per_s": statistics.median(samples["read_rate"][index]),
                "share_of_read_limit": statistics.median(
                    tokens * _bytes_per_token(info) / (limit * 1e9) for tokens, limit in rates
                ),
            }
        )
    return {
        "cpu": cpu_name(),
        "kernel": read["variant"],
        "threads": threads,
        "commit": patched.series.pin.commit,
        "version": importlib.metadata.version("frozen-vocab"),
        "rounds": rounds,
        "seeded_random_weights": not paths,
        "models": models,
    }


def _runs_on_stock(info: ModelInfo) -> bool:
    return info.format_version is None


def _plain_and_indexed(info: ModelInfo) -> list[ModelInfo]:
    if info.index and not info.index.fits:
        log.warning("Leaving out the index %s: %s", info.index.path, info.index.problem)
    return [replace(info, index=None), *([info] if info.index and info.index.fits else [])]


def _bytes_per_token(info: ModelInfo) -> int:
    """Every tensor, but an input embedding that is not also the head. An index stands in for the head."""
    if info.index:
        return info.index.size + sum(tensor.size for tensor in info.tensors if part_of(tensor.name) != "embedding")
    untied = any(tensor.name == "output.weight" for tensor in info.tensors)
    return sum(tensor.size for tensor in info.tensors if not (untied and tensor.name == "token_embd.weight"))


def _summary(values: list[float], firsts: list[float], unit: str) -> dict[str, Any]:
    """The ratio is to the first model's run in the same round."""
    return {
        "unit": unit,
        "median": statistics.median(values),
        "min": min(values),
        "max": max(values),
        "ratio": statistics.median(value / first for value, first in zip(values, firsts, strict=True)),
        "runs": values,
    }
