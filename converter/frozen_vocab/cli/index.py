from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import click

from .common import OUTPUT_PATH, Command, json_option, megabytes, print_json, print_table, threads_option

if TYPE_CHECKING:
    from ..indexing.make import IndexReport


@click.command("index", cls=Command)
@click.argument("model")
@click.option("-o", "--output", type=OUTPUT_PATH, help="By default, where `fv run` finds it.")
@threads_option
@click.option("--force", is_flag=True, help="Replace an output that is not an index.")
@json_option
def command(model: str, output: Path | None, threads: int | None, force: bool, as_json: bool) -> None:
    """Make an ordinary GGUF faster, with a code index beside it.

    MODEL is named as for `fv run`, and is never changed. FV_INDEX=off runs it without the index.
    """
    from ..indexing.make import index

    report = index(model, output, threads=threads, force=force)
    if as_json:
        return print_json(asdict(report))
    print_report(report)
    if output and report.passed_check:
        click.echo("To use it, set FV_INDEX to its path.")


def print_report(report: "IndexReport") -> None:
    click.echo(f"Wrote {click.format_filename(report.path)}, {megabytes(report.size)}")
    click.echo(f"Against the plain head, on {report.positions} fresh positions of the model's own text:")
    print_table(
        [
            ("same top token", f"{report.same_top_token:.1%}"),
            ("mean KL", f"{report.mean_kl:.4f} nats"),
            ("expected gain", f"up to {report.gain:.2f}x decoding speed, from the bytes that a token reads"),
        ]
    )
    for warning in report.warnings:
        click.echo(warning)
