"""A model's output matrix, the head, or another table of its tokens, as float rows."""

from pathlib import Path

from ..formats.gguf_file import GgufFile
from ..formats.types import Array
from ..runtime.ggml import Ggml


class Head:
    def __init__(self, file: GgufFile, name: str, tools: Path) -> None:
        self._file, self._name, self._ggml = file, name, Ggml(tools)
        self.tokens, self.width = file.tensors[name].shape
        self._row_bytes = file.tensors[name].size // self.tokens

    def rows(self, first: int, count: int, every: int = 1) -> Array:
        count = min(count, self.tokens - first)
        stored = self._file.data(self._name, first * self._row_bytes, count * self._row_bytes)
        return self._ggml.unpack(self._file.tensors[self._name].type, stored.reshape(count, -1)[::every], self.width)
