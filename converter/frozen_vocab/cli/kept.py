import click

from .common import Command, json_option, megabytes, print_json, print_table


@click.command("list", cls=Command)
@json_option
def list_command(as_json: bool) -> None:
    """List the converted checkpoints and the indexes in our cache."""
    from ..models import kept

    items = kept()
    if as_json:
        print_json([vars(item) | {"path": str(item.path)} for item in items])
    elif items:
        print_table([(item.name, item.kind, megabytes(item.size)) for item in items], ["name", "kind", "size"])
    else:
        click.echo("Nothing is kept. `fv run` keeps each checkpoint that it converts.")


@click.command("rm", cls=Command)
@click.argument("names", metavar="NAME...", nargs=-1)
@click.option("--all", "everything", is_flag=True, help="Remove all that `fv list` shows.")
def remove_command(names: tuple[str, ...], everything: bool) -> None:
    """Remove what `fv list` shows. The checkpoint itself stays."""
    from ..errors import printable
    from ..models import find_kept, kept, remove

    if bool(names) == everything:
        raise click.UsageError("Give names from `fv list`, or else --all.")
    for item in kept() if everything else find_kept(names):
        remove(item)
        click.echo(f"Removed {printable(item.name)}, {megabytes(item.size)}")
