"""What `fv run`, `fv chat` and `fv serve` become. This names the files, and the runtime has the defaults."""

import contextlib
import os
import signal
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from ..building.build import Build
from ..errors import FrozenVocabError
from ..formats.gguf_file import GgufFile
from ..formats.model_names import fetch_found, find_draft, locate_unconverted
from ..location import Location
from ..models import as_gguf, find_runnable
from ..progress import log
from .command_line import CommandLine
from .prompt import as_file, take_prompt
from .speed_up import MAKE_FLAG, make_index_if_needed
from .tools import finding_kept_indexes


class Launch:
    def __init__(self, tool: str, words: Sequence[str]) -> None:
        # A mistyped name should not wait for a build.
        first = find_runnable(words[0]) if words and not words[0].startswith("-") else None
        self.line = line = CommandLine(Build().ensure(tool, "fv-settings", "fv-inspect") / tool, words)
        self.environment = finding_kept_indexes()
        self.model: Path | None = None
        if line.has("--help", "--version"):
            _become([str(line.tool), "--help" if line.has("--help") else "--version"], self.environment)
        if line.has("--model") and first:
            line.bare.pop(0)
            first = None
        elif line.bare and not line.has("--model"):
            name = line.bare.pop(0)
            first = first or find_runnable(name)
        first = first or (find_runnable(line.settings.model) if line.settings.model else None)
        self._found = as_gguf(first) if first else None
        if self._found:
            self.model = self._name("--model", line.settings.model, fetch_found(self._found.file))
            self.environment["FV_DEFAULTS"] = "1"
        elif not line.settings.needs_no_model:
            raise FrozenVocabError("Name a model: a GGUF, a checkpoint, a folder or OWNER/NAME[:TYPE].")

    def add_companions(self) -> None:
        """The files that go with the model: its mmproj, its draft, and the index of each."""
        line, settings = self.line, self.line.settings
        makes_index = bool(line.take(MAKE_FLAG))
        if not self._found or not self.model:
            if makes_index:
                raise FrozenVocabError(f"{MAKE_FLAG} needs one model. Run `fv index` on each.")
            return
        if makes_index:
            make_index_if_needed(line.tool.parent, self.model, settings.index, is_draft=False)
        if settings.chooses_drafts:
            with contextlib.suppress(FrozenVocabError):  # the model runs without it, as when offline
                if head := self._found.companion("mtp"):
                    self.environment["FV_DRAFT_HEAD"] = str(fetch_found(head))
        if line.tool.name == "llama-completion":
            return
        if settings.wants_mmproj and (mmproj := self._found.companion("mmproj")):
            line.set("--mmproj", mmproj.fetch())
        if settings.draft and locate_unconverted(settings.draft):
            draft: Location | None = as_gguf(find_runnable(settings.draft)).file
        else:
            draft = find_draft(settings.draft, self._found, settings.draft_kinds.split(","))
        if draft:
            path = self._name("--spec-draft-model", settings.draft, fetch_found(draft))
            if makes_index:
                make_index_if_needed(line.tool.parent, path, settings.draft_index, is_draft=True)

    def _name(self, option: str, given: str, path: Path) -> Path:
        file = GgufFile(path)  # which says what is wrong with one that llama.cpp cannot read
        if file.kind != "model":
            flag = "--lora" if file.kind == "adapter" else "--mmproj"
            raise FrozenVocabError(f"{path} is an {file.kind}. Name its model, and pass this file as {flag}.")
        if file.only_embeds and self.line.tool.name != "llama-server":
            raise FrozenVocabError(f"{path} embeds or reranks, and writes no text. `fv serve` takes it.")
        if str(path) != given:
            self.line.set(option, path)
        return path

    def become(self, prompt: bytes = b"") -> NoReturn:
        with contextlib.ExitStack() as stack:
            if prompt:
                self.line.set("--file", stack.enter_context(as_file(prompt)))
            _become(self.line.command(), self.environment)


def run(words: Sequence[str]) -> NoReturn:
    launch = Launch("llama-completion", words)
    prompt = take_prompt(launch.line, reads_input=not launch.line.settings.takes_turns)
    launch.add_companions()
    launch.become(prompt)


def chat(words: Sequence[str]) -> NoReturn:
    launch = Launch("llama-cli", words)
    prompt = take_prompt(launch.line, reads_input=False)
    launch.add_companions()
    launch.become(prompt)


def serve(words: Sequence[str]) -> NoReturn:
    launch = server_launch(words)
    if launch.line.settings.wants_chat_page and (reason := Build().why_no_chat_page()):
        log.info("There is no chat page at /, since %s. `fv build --chat-page` tries again.", reason)
    launch.become()


def server_launch(words: Sequence[str]) -> Launch:
    launch = Launch("llama-server", words)
    if launch.line.bare:
        raise FrozenVocabError(
            f"A server takes one model and no prompt, so {launch.line.bare[0]!r} is one word too many."
        )
    launch.add_companions()
    return launch


def _become(command: Sequence[str], environment: dict[str, str]) -> NoReturn:
    """The tool gets this process's signals and gives its exit status."""
    if os.name == "posix":
        for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(ignored_by_python, signal.SIG_DFL)
        os.execve(command[0], list(command), environment)
    # Windows cannot replace a process. Its console sends Ctrl-C to the tool as well.
    signal.signal(signal.SIGINT, lambda *_: None)
    raise SystemExit(subprocess.call(command, env=environment))
