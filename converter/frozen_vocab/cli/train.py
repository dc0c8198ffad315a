from pathlib import Path
from typing import Any

import click

from .common import ARM, POSITIVE, Command, plot_option, text_field_option, threads_option
from .plot import draw_runs

DATA = click.Path(exists=True, path_type=Path)


@click.command("train", cls=Command)
@click.argument("data", nargs=-1, required=True, type=DATA)
@click.option("-o", "--out", required=True, type=click.Path(file_okay=False, path_type=Path), help="The run's folder.")
@click.option("--arm", type=ARM, metavar="[A|B|C]", help="By default, that of --init.")
@click.option("--init", metavar="SRC", help="A model to start from: anything that fv-convert reads.")
@click.option("--teacher", metavar="SRC", help="Whose predictions to learn, or `none`; by default, the codes' donor.")
@click.option("--tokenizer", metavar="PATH", help="The donor's: a folder, file, GGUF or Hub id.")
@click.option("--codes", metavar="PATH", help="A table from `fv codes`; B and C need one or --init.")
@click.option("--preset", type=click.Choice(["small", "paper"]), default="small", help="A shape and a schedule.")
@click.option("--config", metavar="PATH", help="A config.json whose shape replaces the preset's.")
@click.option("--validation", multiple=True, type=DATA, help="Held-out data; by default, the end of DATA.")
@text_field_option
@click.option("--steps", type=click.IntRange(min=0), help="0 saves the start.")
@click.option("--batch-size", type=POSITIVE, help="Rows a step, over all processes.")
@click.option("--micro-batch", type=POSITIVE, help="Rows in memory at a time; by default, 4,096 tokens' worth.")
@click.option("--context", type=POSITIVE, help="Tokens a row.")
@click.option("--learning-rate", type=click.FloatRange(min=0, min_open=True))
@click.option("--seed", type=click.IntRange(0, 2**63 - 1), default=0)
@click.option("--eval-every", type=POSITIVE, default=250, help="Steps between validation losses.")
@click.option("--save-every", type=POSITIVE, default=50, help="Steps between saves to resume from.")
@click.option("--tracker", "trackers", multiple=True, metavar="NAME", help="tensorboard, or another of accelerate's.")
@threads_option
@plot_option
@click.option("--force", is_flag=True, help="Discard the run that the folder holds.")
def command(data: tuple[Path, ...], out: Path, plot: Path | None, **options: Any) -> None:
    """Train arm A, B or C, from random weights or from a trained model.

    DATA is UTF-8 text, .jsonl, .jsonl.gz or Parquet files, folders of them, a `datasets` folder, or .npy token
    shards. Repeat the command to resume.
    """
    from ..plots import check_plot_path
    from ..training.api import train

    if plot and plot.parent.resolve() != out.resolve():  # which may not exist yet
        check_plot_path(plot)
    if result := train(data, out, **options):
        click.echo(
            f"Wrote {click.format_filename(out)}: arm {result.arm}, validation loss "
            f"{result.validation_loss:.4f} (the prior alone: {result.prior_loss:.4f})"
        )
        if plot:
            draw_runs((out,), plot)
