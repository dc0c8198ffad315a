from dataclasses import replace
from pathlib import Path

import click

from ..outputs import check_output, replacing
from .common import INPUT_FILE, OUTPUT_PATH, Command, force_option


@click.command("codes", cls=Command)
@click.argument("source", metavar="DONOR")
@click.argument("output", metavar="OUT.npz", type=OUTPUT_PATH)
@click.option("--bits", type=int, default=512, help="The length of a code.")
@click.option("--pairs", type=INPUT_FILE, help="Rated word pairs, such as WordSim-353: two words and a number a line.")
@click.option("--tokenizer", metavar="PATH", help="For --pairs, if the donor has no tokenizer beside it.")
@force_option
def command(source: str, output: Path, bits: int, pairs: Path | None, tokenizer: str | None, force: bool) -> None:
    """Derive a code table from a model's embedding.

    DONOR is a model's folder, weight file, GGUF or Hub id.
    """
    from ..codes.derive import count_collisions, derive_table
    from ..codes.donor import load_donor
    from ..codes.word_pairs import correlations, read_pairs

    check_output(output, force, [Path(source)])
    donor = load_donor(source)
    check_output(output, force, [*donor.paths, *([pairs] if pairs else [])])
    rated = read_pairs(pairs, donor, tokenizer) if pairs else None
    table, variance = derive_table(donor.embedding, bits)
    with replacing(output, force) as temporary:
        replace(table, donor=donor.name).save(temporary)
    click.echo(f"Wrote {click.format_filename(output)}: {len(table.packed):,} codes of {bits} bits")
    click.echo(f"Variance kept: {variance:.1%}")
    click.echo(f"Colliding codes: {count_collisions(table.packed):,}")
    if rated:
        floats, codes = correlations(rated, donor, table)
        click.echo(
            f"Spearman correlation on {len(rated.ratings)} of {rated.listed} pairs: "
            f"float vectors {floats:.3f}, codes {codes:.3f}"
        )
