import contextlib
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from .common import (
    POSITIVE,
    Command,
    checkpoint_options,
    data_option,
    json_option,
    megabytes,
    plot_option,
    print_json,
    print_table,
    text_field_option,
    threads_option,
)

Result = dict[str, Any]


@click.command("eval", cls=Command)
@click.argument("models", metavar="MODEL...", nargs=-1, required=True)
@data_option("Held-out data, as for `fv train`; by default, what `fv train` held out for the first model.")
@click.option("--counts", metavar="PATH", help="Training token counts; by default, those beside a model.")
@click.option("--context", type=POSITIVE, help="Tokens a row; by default, as in training, or up to 1,024.")
@click.option("--max-tokens", type=POSITIVE, help="Score no more tokens than this.")
@click.option("--tasks", metavar="NAMES", help="lm-eval tasks, with commas between; `paper` is the paper's four.")
@click.option("--task-folder", type=click.Path(exists=True, file_okay=False, path_type=Path), help="Your own tasks.")
@click.option("--limit", type=POSITIVE, help="Examples for each task.")
@text_field_option
@threads_option
@checkpoint_options
@json_option
@plot_option
def command(models: tuple[str, ...], as_json: bool, plot: Path | None, **options: Any) -> None:
    """Put checkpoints or GGUFs side by side on held-out data.

    Several GGUFs also get their size, speed and KL from the first, and need no --data.
    """
    from ..evaluation.api import evaluate
    from ..plots import check_plot_path

    if plot:
        check_plot_path(plot)
    with contextlib.redirect_stdout(sys.stderr):  # lm-eval and its data sets print as they go
        results = list(map(asdict, evaluate(models, **options)))
    if as_json:
        print_json({"models": results})
    else:
        _print_results(results)
    if plot:
        _plot(plot, results)


def _by_frequency(results: list[Result]) -> tuple[list[str], list[dict[str, Any]]]:
    """The buckets that any model met, in order, and each model's own."""
    from ..evaluation.losses import bucket_order

    own = [{b["seen"]: b for b in result["loss"]["by_frequency"]} if result["loss"] else {} for result in results]
    return sorted({seen for buckets in own for seen in buckets}, key=bucket_order), own


def _print_results(results: list[Result]) -> None:
    rows = [[key, *(result[key] or "none" for result in results)] for key in ("arm", "runtime")]
    if results[0]["loss"]:
        lines = [("tokens", "tokens", ","), ("loss per token", "per_token", ".4f")]
        for label, key, layout in [*lines, ("loss per character", "per_character", ".4f")]:
            rows.append([label, *(format(result["loss"][key], layout) for result in results)])
    if results[0]["size"]:
        rows.append(["file size", *(megabytes(result["size"]) for result in results)])
        rows.append(
            ["speed", *(f"{r['speed']:,.1f} tokens/s, {r['speed'] / results[0]['speed']:.2f}x" for r in results)]
        )
        rows.append(
            ["KL from the first", *("-" if (kl := r["kl_from_first"]) is None else f"{kl:.4f}" for r in results)]
        )
    order, own = _by_frequency(results)
    for seen in order:
        cells = (f"{b[seen]['loss']:.3f} ({b[seen]['tokens']:,} tokens)" if seen in b else "-" for b in own)
        rows.append(["never seen" if seen == "never" else f"seen {seen} times", *cells])
    for task, metrics in results[0]["tasks"].items():
        rows += [[f"{task} {name}", *(f"{r['tasks'][task][name]:.4f}" for r in results)] for name in metrics]
    print_table(rows, ["", *(click.format_filename(result["model"]) for result in results)])


def _plot(path: Path, results: list[Result]) -> None:
    from ..plots import plot_bars, plot_by_frequency

    names = [click.format_filename(result["model"]) for result in results]
    order, own = _by_frequency(results)
    if order:
        lines = [{seen: bucket["loss"] for seen, bucket in buckets.items()} for buckets in own]
        return plot_by_frequency(path, order, names, [result["arm"] for result in results], lines)
    panels: dict[str, list[tuple[float, str]]] = {}
    for result in results:
        values = {f"{task} {name}": v for task, metrics in result["tasks"].items() for name, v in metrics.items()}
        if loss := result["loss"]:
            values |= {"Loss per token": loss["per_token"], "Loss per character": loss["per_character"]}
        for heading, value in values.items():
            panels.setdefault(heading, []).append((value, f"{value:.3f}"))
    plot_bars(path, "", names, [result["arm"] for result in results], panels)
