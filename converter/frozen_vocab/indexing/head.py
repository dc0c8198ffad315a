"""A model's output matrix, the head, as float rows."""

import ctypes
from pathlib import Path

import numpy as np

from ..errors import FrozenVocabError
from ..formats.gguf_file import GgufFile
from ..formats.types import Array


class _TypeTraits(ctypes.Structure):
    """The start of ggml_type_traits, from ggml.h."""

    _fields_ = (
        ("type_name", ctypes.c_char_p),
        ("blck_size", ctypes.c_int64),
        ("blck_size_interleave", ctypes.c_int64),
        ("type_size", ctypes.c_size_t),
        ("is_quantized", ctypes.c_bool),
        ("to_float", ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64)),
    )


class Head:
    """Decodes through the built ggml, which knows every type that the runtime does."""

    def __init__(self, file: GgufFile, name: str, tools: Path) -> None:
        self._file, self._name = file, name
        self.tokens, self.width = file.tensors[name].shape
        self._row_bytes = file.tensors[name].size // self.tokens
        library = next(tools.glob("*ggml-base.*"), None)
        if library is None:
            raise FrozenVocabError(f"Indexing needs a build with shared libraries, and {tools} holds none.")
        traits = ctypes.CDLL(str(library)).ggml_get_type_traits
        traits.restype = ctypes.POINTER(_TypeTraits)
        self._to_float = traits(file.tensors[name].type.id).contents.to_float

    def rows(self, first: int, count: int, every: int = 1) -> Array:
        count = min(count, self.tokens - first)
        stored = self._file.data(self._name, first * self._row_bytes, count * self._row_bytes)
        stored = np.ascontiguousarray(stored.reshape(count, -1)[::every])
        if not self._to_float:
            return stored.view("<f4")
        rows = np.empty((len(stored), self.width), np.float32)
        self._to_float(stored.ctypes.data, rows.ctypes.data, rows.size)
        return rows
