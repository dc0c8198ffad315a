"""Checked access to the values of a config."""

import math
from collections.abc import Mapping
from typing import Any, NoReturn

from ..errors import FrozenVocabError
from ..formats.limits import check_limit


class Settings:
    """A value of null counts as absent."""

    def __init__(self, values: Mapping[str, Any], where: object, defaults: Mapping[str, Any] | None = None) -> None:
        self.where = where
        self.values = {**(defaults or {}), **{key: value for key, value in values.items() if value is not None}}

    def get(self, key: str, default: object = None) -> Any:
        return self.values.get(key, default)

    def refuse(self, problem: str) -> NoReturn:
        raise FrozenVocabError(f"{self.where}: {problem}.")

    def unsupported(self, key: str) -> NoReturn:
        self.refuse(f"{key} = {self.get(key)!r} is not supported, and ignoring it would give a different model")

    def require(self, key: str, *allowed: object) -> None:
        if key in self.values and self.values[key] not in allowed:
            self.unsupported(key)

    def section(self, key: str) -> "Settings":
        if not isinstance(values := self.get(key, {}), dict):
            self.unsupported(key)
        return Settings(values, f"{self.where}, {key}")

    def positive(self, key: str, default: object = None) -> float:
        value = self.get(key, default)
        if isinstance(value, bool) or not isinstance(value, int | float) or not 1e-30 < value < 1e30:
            self.refuse(f"{key} is missing" if value is None else f"{key} must be a positive number, not {value!r}")
        return value

    def count(self, key: str, limit: int, default: object = None) -> int:
        value = self.positive(key, default)
        if value != math.floor(value):
            self.refuse(f"{key} must be a whole number, not {value}")
        check_limit(self.where, key, int(value), limit)
        return int(value)
