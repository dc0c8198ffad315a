from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from .common import (
    POSITIVE,
    Command,
    force_option,
    json_option,
    megabytes,
    print_json,
    print_table,
    text_field_option,
    threads_option,
)


@click.command("freeze", cls=Command)
@click.argument("source", metavar="SRC")
@click.argument("output", metavar="OUT", type=click.Path(path_type=Path))
@click.option("--bits", type=int, default=1024, help="The length of a code.")
@click.option(
    "--data",
    multiple=True,
    type=click.Path(exists=True, path_type=Path),
    help="Text of the language or field to favour, as for `fv train`; by default, the model's own.",
)
@text_field_option
@click.option(
    "--tokens", type=POSITIVE, default=8192, help="How much text to take. Any more is only kept, to train on."
)
@click.option("--seed", type=click.IntRange(0, 2**63 - 1), default=0)
@click.option("--config", metavar="PATH", help="A config.json, if none is beside the checkpoint.")
@click.option("--tokenizer", metavar="PATH", help="A tokenizer folder, file, GGUF or Hub id.")
@threads_option
@force_option
@json_option
def command(source: str, output: Path, as_json: bool, **options: Any) -> None:
    """Replace a pretrained model's embedding with sign codes.

    SRC is any model with a learned vocabulary that fv-convert reads. OUT is a new folder, for fv-convert or fv train.
    """
    from ..freezing.api import freeze

    report = freeze(source, output, **options)
    if as_json:
        return print_json(asdict(report))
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
