"""The pictures that `fv bench`, `fv eval` and `fv plot` draw. An arm has the same colour in all of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure

from .errors import FrozenVocabError, printable
from .outputs import check_output, replacing

_SUFFIXES = (".png", ".svg", ".pdf")
_ARM_COLOURS = {"A": "#8c8c8c", "B": "#e69f00", "C": "#0072b2", None: "#009e73"}
_DASHES = ("-", "--", ":", "-.")  # tell models of one arm apart
# Names are users' text, so a dollar sign starts no formula.
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,
    "svg.hashsalt": "",
    "axes.spines.top": False,
    "axes.spines.right": False,
}


def check_plot_path(path: Path) -> None:
    if path.suffix.lower() not in _SUFFIXES:
        raise FrozenVocabError(f"{path} must end in {', '.join(_SUFFIXES)}.")
    check_output(path, force=True)


@rc_context(_STYLE)
def plot_bars(
    path: Path,
    title: str,
    names: Sequence[str],
    arms: Sequence[str | None],
    panels: Mapping[str, Sequence[tuple[float, str]]],
) -> None:
    """A panel for each measure, with a labelled bar for each model."""
    rows = -(-len(panels) // 3)
    columns = -(-len(panels) // rows)
    figure = Figure((2 + 3 * columns, 0.4 + rows * (0.7 + 0.32 * len(names))), layout="constrained")
    figure.suptitle(printable(title), fontsize=10)
    grid = list(figure.subplots(rows, columns, sharey=True, squeeze=False).flat)
    for axes, (heading, bars) in zip(grid, panels.items(), strict=False):
        drawn = axes.barh(range(len(names)), [value for value, _ in bars], color=[_ARM_COLOURS[arm] for arm in arms])
        axes.bar_label(drawn, [label for _, label in bars], padding=3, fontsize=9)
        axes.set(xticks=[], xmargin=0.5, ylim=(len(names) - 0.5, -0.5))
        axes.set_yticks(range(len(names)), list(map(printable, names)))
        axes.set_title(printable(heading), loc="left", fontsize=10, fontweight="bold")
        axes.spines["bottom"].set_visible(False)
    for spare in grid[len(panels) :]:
        spare.remove()
    _save(figure, path)


@rc_context(_STYLE)
def plot_by_frequency(
    path: Path,
    buckets: Sequence[str],
    names: Sequence[str],
    arms: Sequence[str | None],
    losses: Sequence[Mapping[str, float]],
) -> None:
    figure = Figure((8, 4), layout="constrained")
    axes = figure.subplots()
    lines = [
        axes.plot(buckets, [own.get(bucket, np.nan) for bucket in buckets], marker="o", **style)[0]
        for own, style in zip(losses, _line_styles(arms), strict=True)
    ]
    axes.legend(lines, list(map(printable, names)), frameon=False, handlelength=3)
    axes.set(xlabel="Times the token was seen in training", ylabel="Loss, nats a token")
    _save(figure, path)


@dataclass(frozen=True)
class Curves:
    name: str
    arm: str
    training: Mapping[int, float | None]  # by step
    validation: Mapping[int, float]


@rc_context(_STYLE)
def plot_curves(path: Path, runs: Sequence[Curves]) -> None:
    figure = Figure((10, 4), layout="constrained")
    training, validation = figure.subplots(1, 2, sharex=True, sharey=True)
    lines = []
    for run, style in zip(runs, _line_styles([run.arm for run in runs]), strict=True):
        # Means over groups of steps, since single batches are too noisy to compare.
        points = np.array_split(np.array(list(run.training.items()), float), min(len(run.training), 100))
        training.plot(*np.transpose([group.mean(0) for group in points]), **style)
        lines += validation.plot(list(run.validation), list(run.validation.values()), marker="o", markersize=5, **style)
    training.set(title="Training", xlabel="Step", ylabel="Loss, nats a token")
    validation.set(title="Validation", xlabel="Step")
    validation.legend(lines, [printable(f"{run.name} ({run.arm})") for run in runs], frameon=False, handlelength=3)
    _save(figure, path)


def _line_styles(arms: Sequence[str | None]) -> list[dict[str, Any]]:
    dashes = (_DASHES[arms[:n].count(arm) % len(_DASHES)] for n, arm in enumerate(arms))
    return [
        # A single point shows no dashes, so its fill tells it apart.
        {"color": _ARM_COLOURS[arm], "linestyle": dash, "fillstyle": "full" if dash == _DASHES[0] else "none"}
        for arm, dash in zip(arms, dashes, strict=True)
    ]


def _save(figure: Figure, path: Path) -> None:
    with replacing(path) as temporary:
        figure.savefig(temporary, format=path.suffix[1:].lower(), dpi=110)
