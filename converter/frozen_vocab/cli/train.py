from pathlib import Path
from typing import Any

import click

from .common import ARM, POSITIVE, Command

DATA = click.Path(exists=True, path_type=Path)


@click.command("train", cls=Command)
@click.argument("data", nargs=-1, required=True, type=DATA)
@click.option("-o", "--out", required=True, type=click.Path(file_okay=False, path_type=Path), help="The run's folder.")
@click.option("--arm", required=True, type=ARM, metavar="[A|B|C]")
@click.option("--tokenizer", required=True, metavar="PATH", help="The donor's: a folder, file, GGUF or Hub id.")
@click.option("--codes", metavar="PATH", help="A table from `fv codes`; B and C need one.")
@click.option("--preset", type=click.Choice(["small", "paper"]), default="small", help="A shape and a schedule.")
@click.option("--config", metavar="PATH", help="A config.json whose shape replaces the preset's.")
@click.option("--validation", multiple=True, type=DATA, help="Held-out data; by default, the end of DATA.")
@click.option("--steps", type=POSITIVE)
@click.option("--batch-size", type=POSITIVE, help="Rows a step, over all processes.")
@click.option("--micro-batch", type=POSITIVE, help="Rows in memory at a time; by default, 4,096 tokens' worth.")
@click.option("--context", type=POSITIVE, help="Tokens a row.")
@click.option("--learning-rate", type=click.FloatRange(min=0, min_open=True))
@click.option("--seed", type=click.IntRange(0, 2**63 - 1), default=0)
@click.option("--eval-every", type=POSITIVE, default=250, help="Steps between validation losses.")
@click.option("--save-every", type=POSITIVE, default=50, help="Steps between saves to resume from.")
@click.option("--force", is_flag=True, help="Discard the run that the folder holds.")
def command(
    data: tuple[Path, ...],
    out: Path,
    eval_every: int,
    save_every: int,
    micro_batch: int | None,
    force: bool,
    **options: Any,
) -> None:
    """Train arm A, B or C from random weights.

    DATA is UTF-8 text files, folders of them, or .npy token shards. Repeat the command to resume.
    """
    from ..training.plan import make_plan
    from ..training.train import train

    plan = make_plan(data, **options)
    if result := train(plan, out, eval_every=eval_every, save_every=save_every, micro_batch=micro_batch, force=force):
        click.echo(
            f"Wrote {click.format_filename(out)}: arm {plan.arm}, validation loss "
            f"{result['history'][-1]['validation_loss']:.4f} (the prior alone: {result['prior_loss']:.4f})"
        )
