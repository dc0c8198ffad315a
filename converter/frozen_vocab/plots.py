"""The pictures that `fv bench` and `fv eval` draw."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from matplotlib import rc_context
from matplotlib.figure import Figure

from .errors import FrozenVocabError, printable
from .files import check_output, replacing

_SUFFIXES = (".png", ".svg", ".pdf")
_ARM_COLOURS = {"A": "#8c8c8c", "B": "#e69f00", "C": "#0072b2", None: "#009e73"}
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
    figure = Figure((11, 0.4 + rows * (0.7 + 0.32 * len(names))), layout="constrained")
    figure.suptitle(printable(title), fontsize=10)
    grid = list(figure.subplots(rows, 3, sharey=True, squeeze=False).flat)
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
def plot_by_frequency(path: Path, buckets: Sequence[str], losses: Sequence[tuple[str, Mapping[str, float]]]) -> None:
    figure = Figure((8, 4), layout="constrained")
    axes = figure.subplots()
    lines = [axes.plot(buckets, [own.get(bucket, float("nan")) for bucket in buckets], "o-")[0] for _, own in losses]
    axes.legend(lines, [printable(name) for name, _ in losses], frameon=False)
    axes.set(xlabel="Times the token was seen in training", ylabel="Loss, nats a token")
    _save(figure, path)


def _save(figure: Figure, path: Path) -> None:
    with replacing(path) as temporary:
        figure.savefig(temporary, format=path.suffix[1:].lower(), dpi=110)
