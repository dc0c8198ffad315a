"""Copies a GGUF with some tensors replaced, a piece at a time. Every other key and tensor keeps its bytes."""

import struct
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from gguf import GGUFValueType

from .gguf_file import GgufFile
from .tensor_type import TensorType
from .types import Array

_ALIGNMENT_KEY, _ALIGNMENT = "general.alignment", 64
_PIECE_BYTES = 1 << 24


@dataclass(frozen=True)
class NewTensor:
    name: str
    type: TensorType
    shape: tuple[int, ...]  # rows first
    pieces: Iterable[Array]  # taken only once the tensors before it are written

    @property
    def size(self) -> int:
        return self.type.size(self.shape)


def write_copy(
    path: Path,
    shards: Sequence[GgufFile],
    replaced: Mapping[str, Sequence[NewTensor]],
    counts: Mapping[str, int],
    advance: Callable[[float], object],
) -> None:
    """`counts` are keys to add. A model in several parts becomes one file."""
    tensors = [
        tensor
        for shard in shards
        for name, stored in shard.tensors.items()
        for tensor in replaced.get(name) or [NewTensor(name, stored.type, stored.shape, _pieces(shard, name))]
    ]
    keys = [raw for key, raw in shards[0].raw_keys() if key != _ALIGNMENT_KEY and not key.startswith("split.")]
    keys += [_count_key(key) + struct.pack("<I", n) for key, n in {_ALIGNMENT_KEY: _ALIGNMENT, **counts}.items()]
    total, offset = sum(tensor.size for tensor in tensors), 0
    with path.open("wb") as file:
        file.writelines([b"GGUF", struct.pack("<IQQ", 3, len(tensors), len(keys)), *keys])
        for tensor in tensors:
            layout = f"<I{len(tensor.shape)}QIQ"
            file.write(_text(tensor.name))
            file.write(struct.pack(layout, len(tensor.shape), *reversed(tensor.shape), tensor.type.id, offset))
            offset += tensor.size + -tensor.size % _ALIGNMENT
        for tensor in tensors:
            file.write(bytes(-file.tell() % _ALIGNMENT))
            for piece in tensor.pieces:
                advance(file.write(np.ascontiguousarray(piece).data) / total)
        file.write(bytes(-file.tell() % _ALIGNMENT))


def set_count(path: Path, key: str, count: int) -> None:
    """Changes a key that `write_copy` added."""
    start = GgufFile(path).metadata_starts[key]
    with path.open("r+b") as file:
        file.seek(start + len(_count_key(key)))
        file.write(struct.pack("<I", count))


def _pieces(shard: GgufFile, name: str) -> Iterator[Array]:
    size = shard.tensors[name].size
    for start in range(0, size, _PIECE_BYTES):
        yield shard.data(name, start, min(_PIECE_BYTES, size - start))


def _text(text: str) -> bytes:
    return struct.pack("<Q", len(text.encode())) + text.encode()


def _count_key(key: str) -> bytes:
    return _text(key) + struct.pack("<I", GGUFValueType.UINT32)
