import os
from pathlib import Path

import click

from .common import INPUT_FILE, Command


@click.command("run", cls=Command, context_settings={"ignore_unknown_options": True, "help_option_names": ["--help"]})
@click.argument("model", type=INPUT_FILE)
@click.argument("flags", nargs=-1, type=click.UNPROCESSED)
def command(model: Path, flags: tuple[str, ...]) -> None:
    """Continue a prompt: fv run MODEL -p "Once upon a time".

    FLAGS go to llama-completion; -h after MODEL lists them.
    """
    from ..runtime.tools import completion_command

    arguments = completion_command(model, flags)
    os.execv(arguments[0], arguments)
