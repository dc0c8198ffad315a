from pathlib import Path

import click

from ..errors import FrozenVocabError, reading
from ..files import read_json
from .common import OUTPUT_PATH, Command


@click.command("plot", cls=Command)
@click.argument("runs", metavar="RUN...", nargs=-1, required=True, type=click.Path(file_okay=False, path_type=Path))
@click.option("-o", "--out", type=OUTPUT_PATH, default="losses.png", help="A .png, .svg or .pdf file.")
def command(runs: tuple[Path, ...], out: Path) -> None:
    """Draw the loss curves of training runs, finished or not."""
    draw_runs(runs, out)
    click.echo(f"Wrote {click.format_filename(out)}")


def draw_runs(runs: tuple[Path, ...], out: Path) -> None:
    from ..plots import Curves, check_plot_path, plot_curves

    check_plot_path(out)
    curves = []
    for run in runs:
        record = read_json(run / "training.json")
        with reading(run / "training.json", "a training run's record"):
            history = record.get("history", [])
            # Earlier releases kept the training loss only where they validated.
            training = dict(enumerate(record.get("losses", []), 1)) or {
                e["step"]: e["loss"] for e in history if "loss" in e
            }
            validation = {each["step"]: each["validation_loss"] for each in history}
            curves.append(Curves(click.format_filename(run), record["settings"]["arm"], training, validation))
        if not training:
            raise FrozenVocabError(f"{run} has saved no losses yet.")
    plot_curves(out, curves)
