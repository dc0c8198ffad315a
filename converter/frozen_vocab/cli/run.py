"""The commands that hand over to one of llama.cpp's tools."""

import click

from .common import Command

_MODEL = """
MODEL is a GGUF or a checkpoint: a file, a folder, or a Hub repository as OWNER/NAME or hf://OWNER/NAME/PATH.
OWNER/NAME:Q4_K_M chooses a type. A checkpoint is converted once. Other flags go to {tool}, and -h after
MODEL lists them all."""
_SHARED_FLAGS = [
    ("-c N", "The context, in tokens."),
    ("-t N", "Threads; by default, one for each core."),
    ("--lora FILE", "Apply an adapter that fv-convert wrote."),
    ("--index", "First make the model's code index, if it has none."),
]
_ANSWER_FLAGS = [
    ("-sys TEXT", "A system prompt."),
    ("-f FILE", "A file to put before the prompt."),
    ("-n N", "The most tokens to write."),
    ("--temp T", "The temperature; 0 always takes the likeliest token."),
    ("--seed N", "Repeat a sampled answer."),
]
_DRAFT_FLAG = ("-md MODEL", "A smaller model of the same family, to draft the answers.")
_FLAGS = {
    "run": [*_ANSWER_FLAGS, ("--prompt-cache FILE", "Keep a long prompt's state, for a quicker next run.")],
    "chat": [*_ANSWER_FLAGS, _DRAFT_FLAG],
    "serve": [("--port N", "By default, 8080."), ("--api-key KEY", "Require this key."), _DRAFT_FLAG],
}


class _ToolCommand(Command):
    """Only the tool knows which of its flags take a value, so click leaves the words as they are."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if args[:1] == ["-h"] or "--help" in args:
            return super().parse_args(ctx, ["--help"])
        ctx.params["words"] = tuple(args)
        return []

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Common flags"):
            formatter.write_dl([*_FLAGS[str(self.name)], *_SHARED_FLAGS])


@click.command("run", cls=_ToolCommand, options_metavar="[FLAGS]", epilog=_MODEL.format(tool="llama-completion"))
@click.argument("words", metavar="MODEL [PROMPT]", nargs=-1)
def command(words: tuple[str, ...]) -> None:
    """Answer a prompt: fv run MODEL "Why is the sky blue?"

    Piped text, -f FILE and the prompt are joined in that order. A model with no chat template continues the text.
    """
    from ..runtime import launch

    launch.run(words)


@click.command("chat", cls=_ToolCommand, options_metavar="[FLAGS]", epilog=_MODEL.format(tool="llama-cli"))
@click.argument("words", metavar="MODEL [PROMPT]", nargs=-1)
def chat(words: tuple[str, ...]) -> None:
    """Chat in the terminal."""
    from ..runtime import launch

    launch.chat(words)


@click.command("serve", cls=_ToolCommand, options_metavar="[FLAGS]", epilog=_MODEL.format(tool="llama-server"))
@click.argument("words", metavar="MODEL", nargs=-1)
def serve(words: tuple[str, ...]) -> None:
    """Serve a chat page and OpenAI's routes at http://127.0.0.1:8080."""
    from ..runtime import launch

    launch.serve(words)
