from pathlib import Path
from typing import Any

import click

from .common import OUTPUT_PATH, Command, checkpoint_options, force_option, megabytes
from .index import print_report


@click.command("convert", cls=Command)
@click.argument("source", metavar="SRC")
@click.argument("output", metavar="OUT.gguf", type=OUTPUT_PATH)
@checkpoint_options
@click.option(
    "--outtype",
    type=click.Choice(["f32", "f16", "bf16", "q8_0", "q4_0"], case_sensitive=False),
    default="q8_0",
    help="The type of float matrices; in a ternary model, of its embedding.",
)
@click.option("--ternary", type=click.Choice(["2bit", "1.6bit"]), default="2bit", help="The type of a ternary body.")
@click.option("--name", help="The model's name in the file; by default, its folder's.")
@click.option("--license", help="Its licence; by default, that of its model card.")
@click.option("--index", "with_index", is_flag=True, help="Also make its code index, as `fv index` does.")
@force_option
def command(source: str, output: Path, with_index: bool, **options: Any) -> None:
    """Convert a checkpoint to GGUF.

    SRC is a .safetensors or .pt file, a folder, or hf://OWNER/NAME[/PATH].
    """
    from ..export.write import convert

    info = convert(source, output, **options)
    codes = f" with {info.code_bits}-bit codes" if info.code_bits else ""
    kind = f"arm {info.arm}" if info.arm else f"{info.body} {info.family}"
    click.echo(
        f"Wrote {click.format_filename(output)}: {kind}, {info.layers} layers in {info.body_type}, "
        f"{info.vocabulary_size:,} tokens{codes}, {megabytes(info.size)}"
    )
    if with_index and info.vocabulary == "codes":
        click.echo("Made no index: this model's head is made of codes already.")
    elif with_index:
        from ..indexing.make import index

        print_report(index(output))
