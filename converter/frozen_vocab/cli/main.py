"""The `fv` command. Each subcommand imports what it needs only when it runs, so that help is instant."""

import click

from .. import __version__
from . import (
    bench,
    build,
    codes,
    convert,
    evaluate,
    extend,
    freeze,
    index,
    inspect,
    kept,
    patches,
    plot,
    run,
    train,
    verify,
)

_SECTIONS = {
    "Run a model": [
        run.command,
        run.chat,
        run.serve,
        inspect.command,
        bench.command,
        kept.list_command,
        kept.remove_command,
    ],
    "Make one smaller or faster": [freeze.command, index.command],
    "Make and check one": [module.command for module in (convert, verify, train, evaluate, plot, codes, extend)],
    "Work on llama.cpp": [build.command, patches.command],
}


class _Sections(click.Group):
    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, commands in _SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(f"{each.name:7}", each.get_short_help_str(80)) for each in commands])


@click.group(
    cls=_Sections,
    commands=[command for commands in _SECTIONS.values() for command in commands],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__)
def main() -> None:
    """Run language models faster on a CPU, and make smaller ones with a frozen vocabulary."""
