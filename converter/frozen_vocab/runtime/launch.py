"""What `fv run`, `fv chat` and `fv serve` become. A flag that the user gives replaces our default for it."""

import itertools
import os
import signal
import subprocess
from collections.abc import Sequence
from typing import NoReturn

from ..building.build import Build
from ..formats.gguf_file import GgufFile
from ..formats.shards import fetch_gguf
from . import drafting

_CLIENTS = 8
_MOST_CONTEXT = 4096  # for each client
_LOGGING = ("-lv", "--verbosity", "--log-verbosity", "-v", "--verbose", "--log-verbose", "--perf")
_CONVERSATION = ("-cnv", "--conversation", "-no-cnv", "--no-conversation", "-i", "--interactive")
_PARALLEL = ("-np", "--parallel")


class _Launch:
    def __init__(self, tool: str, model: str, flags: Sequence[str]) -> None:
        self.file, self.flags = GgufFile(fetch_gguf(model)), list(flags)
        self.command = [str(Build().ensure() / tool), "-m", str(self.file.path)]
        # Earlier releases kept a training tokenizer's trailing EOS, on which the tools abort.
        if self.file.metadata.get("tokenizer.ggml.add_eos_token"):
            self.command += ["--override-kv", "tokenizer.ggml.add_eos_token=bool:false"]

    def is_given(self, *names: str, variable: str = "") -> bool:
        return any(flag.replace("_", "-") in names for flag in self.flags) or variable in os.environ

    def quieten(self) -> None:
        if not self.is_given(*_LOGGING, variable="LLAMA_ARG_LOG_VERBOSITY"):
            self.command += ["--verbosity", "2"]

    def add_drafting(self) -> None:
        """The draft model is named as the model is."""
        places = [at + 1 for at, flag in enumerate(self.flags[:-1]) if flag.replace("_", "-") in drafting.MODEL_FLAGS]
        if not places:
            return
        draft = GgufFile(fetch_gguf(self.flags[places[-1]]))
        self.flags[places[-1]] = str(draft.path)
        for flag, value in drafting.default_flags(draft).items():
            variable = "LLAMA_ARG" + flag[1:].upper().replace("-", "_")
            if not self.is_given(flag, flag.replace("spec-", ""), variable=variable):
                self.command += [flag, value]

    def whole(self) -> list[str]:
        return self.command + self.flags


def run_command(model: str, flags: Sequence[str]) -> list[str]:
    launch = _Launch("llama-completion", model, flags)
    launch.quieten()
    if not launch.is_given(*_CONVERSATION):
        answers = "tokenizer.chat_template" in launch.file.metadata and launch.is_given(
            "-p", "--prompt", "-f", "--file"
        )
        launch.command += ["-cnv", "--single-turn", "--jinja", "--no-display-prompt"] if answers else ["-no-cnv"]
    return launch.whole()


def chat_command(model: str, flags: Sequence[str]) -> list[str]:
    launch = _Launch("llama-cli", model, flags)
    launch.add_drafting()
    return launch.whole()


def serve_command(model: str, flags: Sequence[str]) -> list[str]:
    """Each client gets a cache of its own: in a shared one, a short context runs out for them all."""
    launch, clients = _Launch("llama-server", model, flags), _CLIENTS
    launch.add_drafting()
    if not launch.is_given(*_PARALLEL, variable="LLAMA_ARG_N_PARALLEL"):
        launch.command += ["--parallel", str(clients)]
    else:
        given = [value for name, value in itertools.pairwise(flags) if name in _PARALLEL]
        given = given or [os.environ.get("LLAMA_ARG_N_PARALLEL", "")]
        clients = int(given[-1]) if given[-1].isdecimal() else clients
    if not launch.is_given("-c", "--ctx-size", "--kv-unified-per-slot", variable="LLAMA_ARG_CTX_SIZE"):
        launch.command += ["--ctx-size", str(clients * min(launch.file.value("context_length"), _MOST_CONTEXT))]
    return launch.whole()


def become(command: Sequence[str]) -> NoReturn:
    """The tool gets this process's signals and gives its exit status."""
    if os.name == "posix":
        os.execv(command[0], list(command))
    # Windows cannot replace a process. Its console sends Ctrl-C to the tool as well.
    signal.signal(signal.SIGINT, lambda *_: None)
    raise SystemExit(subprocess.call(command))
