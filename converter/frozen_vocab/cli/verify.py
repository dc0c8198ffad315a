from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from ..files import read_text
from ..progress import log
from .common import INPUT_FILE, Command, checkpoint_options, json_option, print_json, print_table


@click.command("verify", cls=Command)
@click.argument("source", metavar="SRC")
@click.argument("model")
@checkpoint_options
@click.option("--text", type=INPUT_FILE, help="A UTF-8 file to run on; by default, a page of Python's manual.")
@click.option("--tokens", type=click.IntRange(min=2), default=600, help="How many tokens to compare.")
@click.option("--tolerance", type=click.FloatRange(min=0), help="The largest RMS error that agrees, in nats.")
@click.option("--base", metavar="SRC", help="The base model, if SRC is an adapter that was merged.")
@json_option
def command(source: str, model: str, text: Path | None, as_json: bool, **options: Any) -> None:
    """Check a GGUF in llama.cpp against its checkpoint and tokenizer in transformers.

    Exits with status 1 when they disagree.
    """
    from ..verification.verify import verify

    result = verify(source, model, text=read_text(text) if text else None, **options)
    if as_json:
        print_json(asdict(result))
    elif not result.runs:
        found = f"an RMS error of {result.score_error or 0:.4f} in the scores"
        found = found if result.cosine is None else f"a cosine of {result.cosine:.5f} or more between the embeddings"
        click.echo(
            f"They {'agree' if result.agrees else 'DISAGREE'}, with {found} (the tolerance is {result.tolerance:.3g})."
        )
    else:
        rows = [
            (
                run.mode,
                f"{run.kl_divergence:.6f}",
                f"{run.top1_agreement:.1%}",
                f"{run.rms_error:.4f}",
                f"{run.loss:.4f}",
                f"{result.reference_loss:.4f}",
            )
            for run in result.runs
        ]
        print_table(rows, ["", "KL divergence", "top-1 agreement", "RMS error", "llama.cpp loss", "PyTorch loss"])
        if result.prior_loss is not None:
            click.echo(f"The prior alone has loss {result.prior_loss:.4f}.")
        verdict = "They agree" if result.agrees else "They DISAGREE"
        click.echo(f"{verdict} on {result.tokens} tokens (the RMS error may be {result.tolerance:.3f} nats).")
    for warning in result.warnings:
        log.warning("Warning: %s", warning)
    if not result.agrees:
        raise SystemExit(1)
