"""Converts between floats and any of ggml's types through the built library, which knows all that the runtime does."""

import ctypes
from pathlib import Path

import numpy as np

from ..errors import FrozenVocabError
from ..formats.tensor_type import TensorType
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


class Ggml:
    def __init__(self, tools: Path) -> None:
        library = next(tools.glob("*ggml-base.*"), None)
        if library is None:
            raise FrozenVocabError(f"This needs a build with shared libraries, and {tools} holds none.")
        self._library = ctypes.CDLL(str(library))
        self._library.ggml_get_type_traits.restype = ctypes.POINTER(_TypeTraits)

    def unpack(self, kind: TensorType, stored: Array, width: int) -> Array:
        """`stored` has a row of bytes for each row of the result."""
        stored, to_float = np.ascontiguousarray(stored), self._library.ggml_get_type_traits(kind.id).contents.to_float
        if not to_float:
            return stored.view("<f4")
        rows = np.empty((len(stored), width), np.float32)
        to_float(stored.ctypes.data, rows.ctypes.data, rows.size)
        return rows

    def pack(self, kind: TensorType, rows: Array) -> Array:
        """A type that needs an importance matrix gets one that favours no column."""
        rows, stored = (
            np.ascontiguousarray(rows, np.float32),
            np.empty((len(rows), kind.size(rows.shape[1:])), np.uint8),
        )
        needs_importance = self._library.ggml_quantize_requires_imatrix(kind.id) & 0xFF
        importance = np.ones(rows.shape[1], np.float32).ctypes if needs_importance else None
        sizes = map(ctypes.c_int64, (0, *rows.shape))
        self._library.ggml_quantize_chunk(kind.id, rows.ctypes, stored.ctypes, *sizes, importance)
        return stored
