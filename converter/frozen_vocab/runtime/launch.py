"""What `fv run`, `fv chat` and `fv serve` become. A flag that the user gives replaces our default for it."""

import contextlib
import os
import signal
import subprocess
from collections.abc import Sequence
from typing import NoReturn

from ..building.build import Build
from ..errors import FrozenVocabError
from ..formats.model_names import open_gguf
from ..progress import log
from . import drafting
from .flags import Flags
from .prompt import as_file, take_prompt
from .speed_up import MAKE_FLAG, arrange_index

_CLIENTS = 8
_MOST_CONTEXT = 4096  # for each client


class _Launch:
    def __init__(self, tool: str, words: Sequence[str]) -> None:
        # A mistyped name should not wait for a build.
        shards = None if words[0].startswith("-") else open_gguf(words[0])
        self.flags = flags = Flags(Build().ensure() / tool, words[bool(shards) :], [MAKE_FLAG])
        if flags.has("--help", "--version"):
            _become(flags.command())
        if named := flags.take("--model"):
            shards = open_gguf(named[-1])
        elif not shards and not flags.bare:
            raise FrozenVocabError("Name a model: a GGUF file, a folder or OWNER/NAME[:TYPE].")
        self.shards = shards or open_gguf(flags.bare.pop(0))
        self.file = self.shards[0]
        flags.add("--model", self.file.path)
        # Earlier releases kept a training tokenizer's trailing EOS, on which the tools abort.
        if self.file.metadata.get("tokenizer.ggml.add_eos_token"):
            overrides = [*flags.take("--override-kv"), "tokenizer.ggml.add_eos_token=bool:false"]
            flags.add("--override-kv", ",".join(overrides))
        # Under Jinja, a name other than this one would be taken for the template's whole text.
        if (template := flags.value("--chat-template")) and "{" not in template and template != "chatml":
            flags.default("--no-jinja")

    def add_speed_ups(self) -> None:
        arrange_index(self.flags, self.shards, "--code-index")
        if name := self.flags.value("--model-draft"):
            draft = open_gguf(name)
            self.flags.take("--model-draft")
            self.flags.add("--model-draft", draft[0].path)
            arrange_index(self.flags, draft, "--spec-draft-code-index")
            for flag, value in drafting.default_flags(draft[0]).items():
                self.flags.default(flag, value)


def run(words: Sequence[str]) -> NoReturn:
    launch = _Launch("llama-completion", words)
    flags = launch.flags
    wants_turns = flags.has("--conversation") and not flags.is_off("--conversation")
    is_interactive = flags.has("--interactive", "--interactive-first") or (wants_turns and not flags.has("-st"))
    prompt = take_prompt(flags, reads_input=not is_interactive)
    launch.add_speed_ups()

    if not flags.has("--verbosity", "--verbose", "--perf"):
        flags.add("--verbosity", 2)
    has_template = "tokenizer.chat_template" in launch.file.metadata or flags.has(
        "--chat-template", "--chat-template-file"
    )
    if not is_interactive:
        flags.default("--text-only")
        flags.default("--conversation" if has_template and prompt else "--no-conversation")
    if has_template and not flags.is_off("--conversation"):
        flags.default("--jinja")  # without it, the tool knows only the commonest templates
        if not is_interactive:
            flags.default("--single-turn")
            flags.default("--no-display-prompt")
    _become_with_prompt(flags, prompt)


def chat(words: Sequence[str]) -> NoReturn:
    launch = _Launch("llama-cli", words)
    prompt = take_prompt(launch.flags, reads_input=False) if launch.flags.bare else b""
    launch.add_speed_ups()
    _become_with_prompt(launch.flags, prompt)


def serve(words: Sequence[str]) -> NoReturn:
    flags = server_flags(words)
    if (reason := Build().why_no_chat_page()) and not flags.has("--webui", "--path"):
        log.info("There is no chat page at /, since %s. `fv build --chat-page` tries again.", reason)
    _become(flags.command())


def server_flags(words: Sequence[str]) -> Flags:
    launch = _Launch("llama-server", words)
    flags = launch.flags
    if flags.bare:
        raise FrozenVocabError(f"A server takes one model and no prompt, so {flags.bare[0]!r} is one word too many.")
    launch.add_speed_ups()
    if not flags.has("--ctx-size", "--kv-unified-per-slot"):
        # Each client gets a cache of its own: in a shared one, a short context runs out for them all.
        flags.default("--parallel", _CLIENTS)
        given = flags.value("--parallel") or ""
        clients = int(given) if given.isdecimal() else _CLIENTS
        flags.add("--ctx-size", clients * min(launch.file.value("context_length"), _MOST_CONTEXT))
    elif not flags.has("--parallel") and not flags.is_off("--kv-unified"):
        # The clients share the context that was asked for, so that one alone can use all of it.
        flags.add("--parallel", _CLIENTS)
        flags.default("--kv-unified")
    return flags


def _become_with_prompt(flags: Flags, prompt: bytes) -> NoReturn:
    with contextlib.ExitStack() as stack:
        if prompt:
            flags.add("--file", stack.enter_context(as_file(prompt)))
        _become(flags.command())


def _become(command: Sequence[str]) -> NoReturn:
    """The tool gets this process's signals and gives its exit status."""
    if os.name == "posix":
        for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(ignored_by_python, signal.SIG_DFL)
        os.execv(command[0], list(command))
    # Windows cannot replace a process. Its console sends Ctrl-C to the tool as well.
    signal.signal(signal.SIGINT, lambda *_: None)
    raise SystemExit(subprocess.call(command))
