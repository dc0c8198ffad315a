from pathlib import Path
from typing import Any

import click

from .common import INPUT_FILE, OUTPUT_PATH, Command, checkpoint_options


@click.command("extend", cls=Command)
@click.argument("source", metavar="SRC")
@click.argument("words", type=INPUT_FILE)
@click.argument("output", metavar="OUT_DIR", type=OUTPUT_PATH)
@click.option("--donor", metavar="PATH", help="The model that the codes came from. Arm A and fitted codes need none.")
@checkpoint_options
@click.option("--verbatim", is_flag=True, help="Add each line as it is, with no space put before it.")
@click.option(
    "--vector",
    type=click.Choice(["mean", "first", "last"]),
    default="mean",
    help="Which of a word's pieces give its vector.",
)
@click.option(
    "--word-prior",
    type=click.Choice(["rarest", "unseen", "product"]),
    default="unseen",
    help="Its rarest piece's, an unseen token's, or the product of its pieces'.",
)
def command(source: str, words: Path, output: Path, **options: Any) -> None:
    """Add words to a trained model, with no training.

    WORDS is a UTF-8 file with one word a line. SRC is read as fv-convert reads it.
    """
    from ..checkpoint.load import Hints
    from ..extension import extend

    hints = Hints(*(options.pop(name) for name in ("arm", "config", "tokenizer", "codes", "prior")))
    checkpoint, added = extend(source, words, output, hints, **options)
    click.echo(
        f"Wrote {click.format_filename(output)}: {checkpoint.design}, {added:,} words added, "
        f"{checkpoint.vocabulary_size:,} tokens"
    )
