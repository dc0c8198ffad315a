from pathlib import Path

import click

from .common import Command, print_table

TREE = click.Path(exists=True, file_okay=False, path_type=Path)


@click.group("patches")
def command() -> None:
    """Apply, list or regenerate the llama.cpp patches."""


@command.command("apply", cls=Command)
@click.argument("tree", type=TREE)
def apply(tree: Path) -> None:
    """Patch your own llama.cpp checkout. Safe to repeat."""
    from ..building.series import Series

    changed = Series().apply(tree)
    click.echo(f"Changed {len(changed)} files." if changed else "The series is already applied.")


@command.command("list", cls=Command)
def list_patches() -> None:
    """Show each patch and the upstream lines that it touches."""
    from ..building.series import Series

    series = Series()
    rows = [(p.name, *p.lines_in(series.upstream_files()), p.subject) for p in series.patches()]
    total = ("total", sum(row[1] for row in rows), sum(row[2] for row in rows), "")
    print_table([*rows, total], ["patch", "added", "removed", "purpose"])


@command.command("export", cls=Command)
@click.argument("tree", type=TREE)
@click.option("--into", metavar="PATCH", help="The patch that takes changes overlapping none.")
@click.option("--series", "folder", type=TREE, help="The patches folder to rewrite; by default, this installation's.")
def export(tree: Path, into: str | None, folder: Path | None) -> None:
    """Regenerate the series from an edited, patched tree."""
    from ..building.regenerate import regenerate
    from ..building.series import Series
    from ..building.source import pristine_source

    series = Series(folder)
    regenerate(series, pristine_source(series.pin), tree, into)
    click.echo(f"Rewrote {series.folder}")
