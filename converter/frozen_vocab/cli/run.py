"""The commands that hand over to one of llama.cpp's tools."""

from collections.abc import Callable

import click

from .common import Command

Handler = Callable[[str, tuple[str, ...]], None]


def _tool(name: str) -> Callable[[Handler], click.Command]:
    def decorate(function: Handler) -> click.Command:
        function = click.argument("flags", nargs=-1, type=click.UNPROCESSED)(function)
        settings = {"ignore_unknown_options": True, "help_option_names": ["--help"]}
        return click.command(name, cls=Command, context_settings=settings)(click.argument("model")(function))

    return decorate


@_tool("run")
def command(model: str, flags: tuple[str, ...]) -> None:
    """Continue a prompt, or answer it if the model has a chat template: fv run MODEL -p "Once upon a time".

    MODEL is a GGUF file or hf://OWNER/NAME[/PATH]. FLAGS go to llama-completion; -h after MODEL lists them.
    """
    from ..runtime.launch import become, run_command

    become(run_command(model, flags))


@_tool("chat")
def chat(model: str, flags: tuple[str, ...]) -> None:
    """Chat in the terminal.

    MODEL is a GGUF file or hf://OWNER/NAME[/PATH]. FLAGS go to llama-cli; -h after MODEL lists them.
    -md DRAFT has a smaller model of the same family draft the answers.
    """
    from ..runtime.launch import become, chat_command

    become(chat_command(model, flags))


@_tool("serve")
def serve(model: str, flags: tuple[str, ...]) -> None:
    """Serve eight clients at once, with OpenAI's routes, at http://127.0.0.1:8080.

    MODEL is a GGUF file or hf://OWNER/NAME[/PATH]. FLAGS go to llama-server; -h after MODEL lists them.
    -md DRAFT has a smaller model of the same family draft the answers.
    """
    from ..runtime.launch import become, serve_command

    become(serve_command(model, flags))
