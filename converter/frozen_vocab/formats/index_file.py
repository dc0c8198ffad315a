"""The code index's file, and what ties it to one model. docs/format.md specifies both."""

import contextlib
import struct
from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np
from gguf import GGUFWriter
from xxhash import xxh3_64

from ..errors import FrozenVocabError
from ..files import is_gguf
from .frozen_types import FV_CODE
from .gguf_file import GgufFile
from .types import ALIGNMENT, Array, round_up

ARCHITECTURE = "fv-index"
VERSION = 1
SUFFIX = ".index"

_TENSORS = ("codes", "prior", "scale", "spread", "map", "mean_state", "mean_row", "constants")
MAP_MULTIPLE = 16
_HALF_PEAK = 1024.0  # leaves 16-bit floats their whole precision over seven powers of ten
_PIECES, _PIECE_BYTES = 16, 1024
_READ_BYTES = 1 << 24


@dataclass(frozen=True)
class Tables:
    """A token's logit is about prior + mean_row . x + scale * (signs . map @ x), with x = hidden state - mean_state."""

    packed_codes: Array
    prior: Array
    scale: Array
    spread: Array  # the standard deviation of the part of the logit that the code misses
    map: Array
    mean_state: Array
    mean_row: Array


@dataclass(frozen=True)
class Check:
    """How an index agreed with the plain head. The fields are keys of its file."""

    same_top_token: float
    mean_kl: float
    passed_check: bool


@dataclass(frozen=True)
class IndexInfo:
    path: str
    size: int  # in bytes
    format_version: int | None
    code_bits: int | None
    fits: bool
    problem: str | None  # why it does not
    # From its check against the plain head, which an index of an earlier release did not keep.
    same_top_token: float | None = None
    mean_kl: float | None = None
    passed_check: bool | None = None


def beside(model: Path) -> Path:
    return model.with_name(model.name + SUFFIX)


def fingerprint(shards: Sequence[GgufFile], head: str | None) -> int:
    """It reads all of the head, and pieces of every other tensor."""
    digest = xxh3_64()
    homes = {name: shard for shard in shards for name in shard.tensors}
    for name, shard in sorted(homes.items()):
        size = shard.tensors[name].size
        digest.update(name.encode() + struct.pack("<QQ", shard.tensors[name].type.id, size))
        if name == head:
            pieces = [(start, min(_READ_BYTES, size - start)) for start in range(0, size, _READ_BYTES)]
        else:
            length = min(size, _PIECE_BYTES)
            pieces = [((size - length) * piece // (_PIECES - 1), length) for piece in range(_PIECES)]
        for piece in shard.pieces(name, pieces):
            digest.update(piece)
    return digest.intdigest()


def write(
    path: Path, tables: Tables, head: str, model_fingerprint: int, fewest_rows: int, check: Check | None = None
) -> None:
    tokens, (bits, width) = round_up(len(tables.prior), FV_CODE.row_multiple), tables.map.shape
    map_unit, scale_unit = (float(np.abs(values).max()) / _HALF_PEAK or 1.0 for values in (tables.map, tables.scale))

    def padded(values: Array, dtype: str) -> Array:
        return np.pad(values, (0, tokens - len(values))).astype(dtype)

    arrays = {
        "codes": FV_CODE.pack(tables.packed_codes).view(np.int8),
        "prior": padded(tables.prior, "<f4"),
        "scale": padded(tables.scale / scale_unit, "<f2"),
        "spread": padded(tables.spread.clip(max=np.finfo(np.float16).max), "<f2"),
        "map": np.pad(tables.map / map_unit, ((0, 0), (0, -width % MAP_MULTIPLE))).astype("<f2"),
        "mean_state": tables.mean_state.astype("<f4"),
        "mean_row": tables.mean_row.astype("<f4"),
        "constants": np.array([map_unit * scale_unit * bits**0.5, np.median(tables.spread)], "<f4"),
    }
    writer = GGUFWriter(path, ARCHITECTURE)
    writer.add_custom_alignment(ALIGNMENT)
    writer.add_uint32(f"{ARCHITECTURE}.format_version", VERSION)
    writer.add_uint32(f"{ARCHITECTURE}.code_bits", bits)
    writer.add_string(f"{ARCHITECTURE}.head", head)
    writer.add_uint64(f"{ARCHITECTURE}.model_fingerprint", model_fingerprint)
    writer.add_uint64(f"{ARCHITECTURE}.checksum", _checksum([arrays[name] for name in _TENSORS]))
    writer.add_uint32(f"{ARCHITECTURE}.fewest_rows", fewest_rows)
    if check:
        writer.add_float32(f"{ARCHITECTURE}.same_top_token", check.same_top_token)
        writer.add_float32(f"{ARCHITECTURE}.mean_kl", check.mean_kl)
        writer.add_bool(f"{ARCHITECTURE}.passed_check", check.passed_check)
    writer.add_tensor("codes", arrays.pop("codes"), (tokens, bits), FV_CODE.id)  # type: ignore[arg-type]
    for name, array in arrays.items():
        writer.add_tensor(name, array)
    try:
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
    finally:
        writer.close()


def describe(path: Path, problem: str | None) -> IndexInfo:
    """What its header says. Only the runtime judges whether it fits."""
    keys: dict[str, Any] = {}
    with contextlib.suppress(FrozenVocabError):
        keys = {key.removeprefix(f"{ARCHITECTURE}."): value for key, value in GgufFile(path).metadata.items()}
    size, check = path.stat().st_size if path.is_file() else 0, {key.name: keys.get(key.name) for key in fields(Check)}
    return IndexInfo(str(path), size, keys.get("format_version"), keys.get("code_bits"), not problem, problem, **check)


def is_index(path: Path) -> bool:
    """By its first key, so that a damaged index counts, and a model's long header is not read."""
    if not is_gguf(path):
        return False
    with path.open("rb") as file:
        return struct.pack("<Q", len(ARCHITECTURE)) + ARCHITECTURE.encode() in file.read(128)


def _checksum(arrays: Sequence[Array]) -> int:
    digest = xxh3_64()
    for array in arrays:
        digest.update(np.ascontiguousarray(array).data)
    return digest.intdigest()
