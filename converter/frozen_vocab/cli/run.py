"""The commands that hand over to one of llama.cpp's tools."""

import click

from .common import Command

_MODEL = """
MODEL is a GGUF file or any part of one, a folder, or a Hub repository: OWNER/NAME, OWNER/NAME:Q4_K_M or
hf://OWNER/NAME/PATH. --index first makes the model's code index, if it has none.
Other flags go to {tool}, and -h after MODEL lists them."""
_DRAFT = " -md DRAFT has a smaller model of the same family draft the answers."


class _ToolCommand(Command):
    """Only the tool knows which of its flags take a value, so click leaves the words as they are."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if args[:1] == ["-h"] or "--help" in args:
            return super().parse_args(ctx, ["--help"])
        ctx.params["words"] = tuple(args)
        return []


@click.command("run", cls=_ToolCommand, options_metavar="[FLAGS]", epilog=_MODEL.format(tool="llama-completion"))
@click.argument("words", metavar="MODEL [PROMPT]", nargs=-1)
def command(words: tuple[str, ...]) -> None:
    """Answer a prompt: fv run MODEL "Why is the sky blue?"

    Piped text, -f FILE and the prompt are joined in that order. A model with no chat template continues the text.
    """
    from ..runtime import launch

    launch.run(words)


@click.command("chat", cls=_ToolCommand, options_metavar="[FLAGS]", epilog=_MODEL.format(tool="llama-cli") + _DRAFT)
@click.argument("words", metavar="MODEL [PROMPT]", nargs=-1)
def chat(words: tuple[str, ...]) -> None:
    """Chat in the terminal."""
    from ..runtime import launch

    launch.chat(words)


@click.command("serve", cls=_ToolCommand, options_metavar="[FLAGS]", epilog=_MODEL.format(tool="llama-server") + _DRAFT)
@click.argument("words", metavar="MODEL", nargs=-1)
def serve(words: tuple[str, ...]) -> None:
    """Serve a chat page and OpenAI's routes at http://127.0.0.1:8080."""
    from ..runtime import launch

    launch.serve(words)
