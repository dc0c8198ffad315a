"""A command line for one of llama.cpp's tools, as the runtime itself reads it."""

import os
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ..errors import FrozenVocabError


@dataclass(frozen=True)
class Settings:
    """What config.ini, the variables and the flags come to. An empty text is a setting that none of them gives."""

    model: str
    draft: str
    draft_kinds: str
    chooses_drafts: str
    index: str
    draft_index: str
    wants_mmproj: str
    needs_no_model: str
    escapes: str
    takes_turns: str
    wants_chat_page: str
    host: str
    port: str
    prefix: str
    key: str


class CommandLine:
    """Options go by their first long name, whichever name the user wrote."""

    def __init__(self, tool: Path, words: Sequence[str]) -> None:
        self.tool, self.bare = tool, list[str]()
        self._flags: list[tuple[str, list[str]]] = []
        answers = _ask(tool, words)
        self.settings = Settings(**{name: value for name, value in answers if name != "word"})
        for word, kind in zip(words, (value for name, value in answers if name == "word"), strict=True):
            if kind == "bare":
                self.bare.append(word)
            elif kind == "value":
                self._flags[-1][1].append(word)
            elif kind != "skip":
                self._flags.append((kind, [word]))

    def has(self, *options: str) -> bool:
        return any(option in options for option, _ in self._flags)

    def take(self, option: str) -> list[str]:
        """Removes an option, and returns the last word of each use."""
        taken = [words[-1] for name, words in self._flags if name == option]
        self._flags = [flag for flag in self._flags if flag[0] != option]
        return taken

    def set(self, option: str, *values: object) -> None:
        self.take(option)
        self._flags.append((option, [option, *map(str, values)]))

    def command(self) -> list[str]:
        return [str(self.tool), *(word for _, words in self._flags for word in words)]


def _ask(tool: Path, words: Sequence[str]) -> list[tuple[str, str]]:
    command = [str(tool.with_name("fv-settings")), tool.name, *words]
    result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False)
    if result.returncode:
        raise FrozenVocabError(result.stderr.decode(errors="replace").strip().removeprefix("error: "))
    fields = list(map(os.fsdecode, result.stdout.split(b"\0")[:-1]))
    return list(zip(fields[::2], fields[1::2], strict=True))
