from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from .common import (
    POSITIVE,
    Command,
    data_option,
    force_option,
    json_option,
    megabytes,
    print_json,
    print_table,
    text_field_option,
    threads_option,
)

if TYPE_CHECKING:
    from ..freezing.report import FreezeReport


@click.command("freeze", cls=Command)
@click.argument("source", metavar="SRC")
@click.argument("output", metavar="OUT", type=click.Path(path_type=Path))
@click.option("--weight-bits", type=float, help="For a GGUF, the mean bits a weight of the vocabulary; 4.5 by default.")
@click.option("--bits", type=int, help="For a folder, the length of a code; 1024 by default.")
@data_option("Text of the language or field to favour, as for `fv train`; by default, the model's own.")
@text_field_option
@click.option(
    "--tokens",
    type=POSITIVE,
    default=8192,
    help="How much text to take. A folder fits on 8192, and keeps more to train on.",
)
@click.option("--seed", type=click.IntRange(0, 2**63 - 1), default=0)
@click.option("--config", metavar="PATH", help="A config.json, if none is beside the checkpoint.")
@click.option("--tokenizer", metavar="PATH", help="A tokenizer folder, file, GGUF or Hub id.")
@threads_option
@force_option
@json_option
def command(source: str, output: Path, as_json: bool, **options: Any) -> None:
    """Give a model a frozen vocabulary, which is smaller and faster.

    If OUT ends in .gguf, it is a model to run, and SRC is named as for `fv run`. Any other OUT is a new folder with
    sign codes alone, the paper's arm B, for `fv train`; then SRC is a checkpoint.
    """
    from ..freezing.api import freeze

    report = freeze(source, output, **options)
    if as_json:
        return print_json(asdict(report))
    if report.plain:
        return print_verdict(report)
    click.echo(f"Wrote {click.format_filename(output)}, with codes of {report.bits:,} bits")
    text = "the data" if options["data"] else "the donor's own text"
    click.echo(f"Against the donor in llama.cpp, on {report.positions:,} fresh positions of {text}:")
    print_table(
        [
            ("mean KL", f"{report.mean_kl:.3f} nats"),
            ("same top token", f"{report.same_top_token:.1%}"),
            ("size as a GGUF", f"{megabytes(report.size)}, for the donor's {megabytes(report.donor_size)}"),
        ]
    )


def print_verdict(report: "FreezeReport") -> None:
    click.echo(f"Wrote {click.format_filename(report.path)}, with {report.weight_bits:g} bits a weight of vocabulary")
    click.echo(f"Against the original in llama.cpp, on {report.positions:,} positions of fresh text:")
    rows = [("original", megabytes(report.donor_size), "1.00x", "", "")]
    assert report.plain
    for name, each in (("frozen", report), (f"plain {report.plain.vocabulary}", report.plain)):
        figures = f"{each.speed:.2f}x", f"{each.mean_kl:.4f}", f"{each.same_top_token:.1%}"
        rows.append((name, megabytes(each.size), *figures))
    print_table(rows, ["vocabulary", "file size", "speed", "mean KL", "same top token"])
