"""What the commands share: error handling, notes on stderr, and options."""

import json
import logging
import signal
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import click

from ..errors import FrozenVocabError, explaining_missing_packages, printable
from ..progress import log

F = TypeVar("F", bound=Callable[..., Any])

INPUT_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
OUTPUT_PATH = click.Path(path_type=Path)
POSITIVE = click.IntRange(min=1)
ARM = click.Choice(["A", "B", "C"], case_sensitive=False)


class _Notes(logging.StreamHandler):  # type: ignore[type-arg]
    def format(self, record: logging.LogRecord) -> str:
        return printable(super().format(record))


class Command(click.Command):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.context_settings = {"help_option_names": ["-h", "--help"], "show_default": True, **self.context_settings}

    def invoke(self, ctx: click.Context) -> Any:
        log.handlers, log.propagate = [_Notes(sys.stderr)], False
        log.setLevel(logging.INFO)
        # Exiting by an exception lets temporary files be removed.
        for ending in (member for member in signal.Signals if member.name in ("SIGTERM", "SIGHUP")):
            if signal.getsignal(ending) != signal.SIG_IGN:  # as under nohup
                signal.signal(ending, lambda number, _: sys.exit(128 + number))
        try:
            with explaining_missing_packages():
                return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click ends quietly
        except (FrozenVocabError, OSError) as error:
            raise click.ClickException(printable(error, kept="\n")) from error
        except MemoryError as error:
            raise click.ClickException("There is not enough memory for this.") from error


def checkpoint_options(function: F) -> F:
    """The flags that describe a checkpoint."""
    options = [
        click.option("--arm", type=ARM, metavar="[A|B|C]", help="Tells B from C, if the checkpoint does not."),
        click.option("--config", metavar="PATH", help="A config.json, if none is beside the checkpoint."),
        click.option("--tokenizer", metavar="PATH", help="A tokenizer folder, file, GGUF or Hub id."),
        click.option("--codes", metavar="PATH", help="The code table, if the checkpoint has none."),
        click.option("--prior", metavar="PATH", help="The prior or token counts, if the checkpoint has none."),
    ]
    for option in reversed(options):
        function = option(function)
    return function


def data_option(purpose: str) -> Callable[[F], F]:
    return click.option("--data", multiple=True, type=click.Path(exists=True, path_type=Path), help=purpose)


json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
force_option = click.option("--force", is_flag=True, help="Replace an existing output.")
plot_option = click.option("--plot", type=OUTPUT_PATH, help="Also draw a picture (.png, .svg or .pdf).")
text_field_option = click.option("--text-field", default="text", help="Where a record holds its text.")
threads_option = click.option("-t", "--threads", type=POSITIVE, help="By default, one for each core.")


def print_json(content: object) -> None:
    # Through a first pass that turns NaN and infinity, which JSON lacks, into null.
    click.echo(json.dumps(json.loads(json.dumps(content), parse_constant=lambda _: None), indent=2))


def print_table(rows: Sequence[Sequence[object]], headers: Sequence[str] = ()) -> None:
    from tabulate import tabulate

    cells = [list(map(printable, row)) for row in rows]
    click.echo(tabulate(cells, list(map(printable, headers)), "simple" if headers else "plain", disable_numparse=True))


def megabytes(size: float) -> str:
    return f"{size / 1e6:,.2f} MB"
