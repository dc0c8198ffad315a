from pathlib import Path
from typing import Any

import click

from ..export.outtypes import OUTTYPE_BITS, USUAL_OUTTYPE
from .common import OUTPUT_PATH, Command, checkpoint_options, data_option, force_option, megabytes, text_field_option
from .freeze import print_verdict
from .index import print_report


@click.command("convert", cls=Command)
@click.argument("source", metavar="SRC")
@click.argument("output", metavar="OUT.gguf", type=OUTPUT_PATH)
@checkpoint_options
@click.option(
    "--outtype",
    type=click.Choice(list(OUTTYPE_BITS), case_sensitive=False),
    metavar="TYPE",
    default=USUAL_OUTTYPE,
    help=f"The type of float matrices; in a ternary model, of its embedding. One of {', '.join(OUTTYPE_BITS)}.",
)
@click.option("--freeze", is_flag=True, help="End with a frozen vocabulary, as `fv freeze` makes it.")
@data_option("Text for the importance matrix and for --freeze; by default, the model's own where any is needed.")
@text_field_option
@click.option("--merge", is_flag=True, help="Merge an adapter into its base model, and convert the whole.")
@click.option("--base", metavar="SRC", help="An adapter's base model; by default, the one that its config names.")
@click.option("--mmproj", is_flag=True, help="Write a vision model's projector, and not its language model.")
@click.option("--ternary", type=click.Choice(["2bit", "1.6bit"]), default="2bit", help="The type of a ternary body.")
@click.option("--name", help="The model's name in the file; by default, its folder's.")
@click.option("--license", help="Its licence; by default, that of its model card.")
@click.option("--index", "with_index", is_flag=True, help="Also make its code index, as `fv index` does.")
@force_option
def command(source: str, output: Path, with_index: bool, **options: Any) -> None:
    """Convert a checkpoint or a LoRA to GGUF.

    SRC is a .safetensors or .pt file, a folder, OWNER/NAME or hf://OWNER/NAME[/PATH].
    """
    from ..export.api import convert

    if with_index and options["freeze"]:
        raise click.UsageError("A frozen vocabulary is its own index. Leave out --index.")
    info = convert(source, output, **options)
    if info.freezing:
        return print_verdict(info.freezing)
    if info.kind != "model":
        flag = "--lora" if info.kind == "adapter" else "--mmproj"
        return click.echo(f"Wrote {click.format_filename(output)}: an {info.kind} for {flag}, {megabytes(info.size)}")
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
