"""A command line for one of llama.cpp's tools, split as the tool's own help describes it."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ..errors import FrozenVocabError
from .tools import run_tool

_ENTRY = re.compile(r"^(?P<names>(?:-[\w.-]+, +)*--?\w[\w.-]*)(?P<values>(?: [^ \n]+)*)(?P<help>.*(?:\n .*)*)", re.M)


@dataclass(frozen=True)
class _Option:
    n_values: int
    variable: str | None  # that sets it too
    name: str


@dataclass
class Flag:
    option: _Option
    name: str  # as it was given
    values: list[str]


class Flags:
    """An option answers to all its names, those that switch it off included."""

    def __init__(self, tool: Path, words: Sequence[str], own: Sequence[str] = ()) -> None:
        """`own` are switches of ours, which the tool never sees."""
        self.tool, self.flags, self.bare, self.own = tool, list[Flag](), list[str](), set[str]()
        self._options = _options_of(tool)
        remaining = iter(words)
        for word in remaining:
            name = word.replace("_", "-") if word.startswith("--") else word
            if word == "--":
                self.bare += remaining
            elif word in own:
                self.own.add(word)
            elif option := self._options.get(name):
                values = [value for _, value in zip(range(option.n_values), remaining, strict=False)]
                if len(values) < option.n_values:
                    raise FrozenVocabError(f"{word} needs a value.")
                self.flags.append(Flag(option, name, values))
            elif re.fullmatch(r"--?[a-zA-Z]\S*", word):
                raise FrozenVocabError(f"{tool.name} has no flag {word}. -h after the model's name lists its flags.")
            else:
                self.bare.append(word)

    def all_of(self, name: str) -> list[Flag]:
        return [flag for flag in self.flags if flag.option == self._options.get(name)]

    def has(self, *names: str) -> bool:
        return any(self.all_of(name) or self._variable(name) is not None for name in names)

    def value(self, name: str) -> str | None:
        return given[-1].values[0] if (given := self.all_of(name)) else self._variable(name)

    def is_off(self, name: str) -> bool:
        """Whether a switch was given in its negative form."""
        if given := self.all_of(name):
            return given[-1].name.lstrip("-").startswith("no")
        return self._variable(name) in ("0", "false", "off", "disabled")

    def take(self, name: str) -> list[str]:
        """Removes an option, and returns its values."""
        taken = self.all_of(name)
        self.flags = [flag for flag in self.flags if flag not in taken]
        return [flag.values[0] for flag in taken]

    def add(self, name: str, *values: object) -> None:
        self.flags.append(Flag(self._options[name], name, list(map(str, values))))

    def default(self, name: str, *values: object) -> None:
        if not self.has(name):
            self.add(name, *values)

    def command(self) -> list[str]:
        return [str(self.tool), *(word for flag in self.flags for word in (flag.name, *flag.values))]

    def _variable(self, name: str) -> str | None:
        option = self._options.get(name)
        return os.environ.get(option.variable) if option and option.variable else None


def _options_of(tool: Path) -> dict[str, _Option]:
    # A faulty variable would stop the tool before its help.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("LLAMA_ARG_")}
    options: dict[str, _Option] = {}
    for entry in _ENTRY.finditer(run_tool([tool, "--help"], environment).stdout):
        names, variable = re.split(", +", entry["names"]), re.search(r"\(env: (\w+)\)", entry["help"])
        n_values = 2 if re.fullmatch(r"( [A-Z_]+){2}", entry["values"]) else int(bool(entry["values"]))
        options |= dict.fromkeys(names, _Option(n_values, variable[1] if variable else None, names[0]))
    return options
