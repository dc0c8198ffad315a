"""The `fv` command. Each subcommand imports what it needs only when it runs, so that help is instant."""

import click

from .. import __version__
from . import bench, build, codes, convert, evaluate, extend, index, inspect, patches, plot, run, train, verify


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__)
def main() -> None:
    """Convert, run, train and measure frozen-vocabulary language models with llama.cpp."""


for module in (convert, index, build, run, verify, bench, inspect, codes, train, plot, extend, evaluate, patches):
    main.add_command(module.command)
main.add_command(run.chat)
main.add_command(run.serve)
