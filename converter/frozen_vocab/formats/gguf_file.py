"""Reads a GGUF's header. gguf's own reader rejects our type ids and takes 20 seconds over a large vocabulary."""

import itertools
import mmap
import struct
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from gguf import GGUF_DEFAULT_ALIGNMENT, GGUFReader, GGUFValueType

from ..errors import FrozenVocabError, reading
from ..files import check_gguf
from .frozen_types import FROZEN_TYPES
from .ggml_types import GGML_TYPES
from .low_bit_types import PQ2_0, Q2_0
from .own_keys import own_keys
from .tensor_type import TensorType
from .types import Array, round_up

_KINDS = GGML_TYPES | {kind.id: kind for kind in FROZEN_TYPES}
_FOREIGN_TYPES = {36: "bitnet.cpp's I2_S"}


@dataclass(frozen=True)
class StoredTensor:
    shape: tuple[int, ...]  # rows first, as in numpy
    type: TensorType
    offset: int

    @property
    def size(self) -> int:
        return self.type.size(self.shape)


class GgufFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        check_gguf(path)
        with (
            reading(path, "a GGUF"),
            path.open("rb") as file,
            mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data,
        ):
            self._parse(data, len(data))

    def _parse(self, start: bytes | mmap.mmap, size: int) -> None:
        """Raises struct.error if `start` ends within the header."""
        self._bytes, self.size = start, size
        self.metadata: dict[str, Any] = {}
        self.metadata_starts: dict[str, int] = {}
        self.metadata_sizes: dict[str, int] = {}
        self.tensors: dict[str, StoredTensor] = {}
        self._read_header()
        self.architecture = str(self.metadata.get("general.architecture"))
        self.own_keys = own_keys(self.metadata, self.path)

    def value(self, key: str) -> Any:
        """One of the architecture's own keys."""
        if (name := f"{self.architecture}.{key}") not in self.metadata:
            raise FrozenVocabError(f"{self.path} lacks the key {name}, so it is not a whole language model.")
        return self.metadata[name]

    @property
    def vocabulary_size(self) -> int:
        return len(self.metadata.get("tokenizer.ggml.tokens", ()))

    @property
    def kind(self) -> str:
        named = self.metadata.get("general.type")
        return named if named in ("adapter", "mmproj") else "model"

    @property
    def only_embeds(self) -> bool:
        """Whether it is an embedding or reranking model, which writes no text."""
        key = self.architecture
        return bool(self.metadata.get(f"{key}.pooling_type")) or (
            self.metadata.get(f"{key}.attention.causal") is False
            and "tokenizer.ggml.seperator_token_id" in self.metadata
        )

    def data(self, name: str, start: int = 0, length: int | None = None) -> Array:
        tensor = self.tensors[name]
        count = tensor.size - start if length is None else length
        return np.fromfile(self.path, np.uint8, count, offset=self._data_start + tensor.offset + start)

    def pieces(self, name: str, starts_and_lengths: Iterable[tuple[int, int]]) -> Iterator[bytes]:
        with self.path.open("rb") as file:
            for start, length in starts_and_lengths:
                file.seek(self._data_start + self.tensors[name].offset + start)
                yield file.read(length)

    def raw_keys(self) -> Iterator[tuple[str, bytes]]:
        """Each key's name, and the bytes that hold it and its value."""
        with self.path.open("rb") as file:
            for key, start in self.metadata_starts.items():
                file.seek(start)
                yield key, file.read(self.metadata_sizes[key])

    def _read_header(self) -> None:
        self._at = len(b"GGUF")
        version, n_tensors, n_keys = self._unpack("<IQQ")
        if version not in (2, 3):
            raise ValueError(f"GGUF version {version}")
        for _ in range(n_keys):
            start = self._at
            key = self._strings(1)[0]
            self.metadata[key] = self._value(*self._unpack("<I"))
            self.metadata_starts[key], self.metadata_sizes[key] = start, self._at - start
        for _ in range(n_tensors):
            name = self._strings(1)[0]
            *shape, kind, offset = self._unpack(f"<{self._unpack('<I')[0]}QIQ")
            if kind not in _KINDS:
                whose = _FOREIGN_TYPES.get(kind, "a fork's, or a later llama.cpp's")
                raise FrozenVocabError(
                    f"{self.path} is another project's file: {name} has the tensor type {kind}, which is {whose}. "
                    "Convert the checkpoint that it was made from with fv-convert."
                )
            self.tensors[name] = StoredTensor(tuple(reversed(shape)), _KINDS[kind], offset)
        alignment = self.metadata.get("general.alignment", GGUF_DEFAULT_ALIGNMENT)
        self._data_start = round_up(self._at, alignment)
        self._relabel_early_bonsai(alignment)
        if any(self._data_start + t.offset + t.size > self.size for t in self.tensors.values()):
            raise ValueError("its tensors run past the end of the file")

    def _relabel_early_bonsai(self, alignment: int) -> None:
        """Those files hold PQ2_0's blocks under Q2_0's id. The room that a tensor takes shows it."""
        relabelled = {
            name: replace(tensor, type=PQ2_0)
            for name, tensor in self.tensors.items()
            if tensor.type is Q2_0 and tensor.shape[-1] % PQ2_0.block_values == 0
        }
        for (name, tensor), (_, following) in itertools.pairwise(self.tensors.items()):
            room = following.offset - tensor.offset
            if round_up(tensor.size, alignment) != room == round_up(relabelled.get(name, tensor).size, alignment):
                self.tensors = self.tensors | relabelled
                return

    def _unpack(self, layout: str) -> tuple[Any, ...]:
        values = struct.unpack_from(layout, self._bytes, self._at)
        self._at += struct.calcsize(layout)
        return values

    def _strings(self, count: int) -> list[str]:
        data, at, length_at, found = self._bytes, self._at, struct.Struct("<Q").unpack_from, []
        for _ in range(count):
            start = at + 8
            at = start + length_at(data, at)[0]
            found.append(data[start:at].decode(errors="replace"))
        self._at = at
        return found

    def _value(self, kind: int) -> Any:
        if kind == GGUFValueType.ARRAY:
            return self._values(*self._unpack("<IQ"))
        return self._values(kind, 1)[0]

    def _values(self, kind: int, count: int) -> list[Any]:
        if kind == GGUFValueType.STRING:
            return self._strings(count)
        item = np.dtype(GGUFReader.gguf_scalar_to_np[GGUFValueType(kind)])
        return np.frombuffer(self._unpack(f"{count * item.itemsize}s")[0], item).tolist()
