"""The code index's file, and what ties it to one model. docs/format.md specifies both."""

import contextlib
import os
import struct
from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path

import numpy as np
from gguf import GGUFWriter
from xxhash import xxh3_64

from ..errors import FrozenVocabError
from ..files import is_gguf
from .frozen_types import FV_CODE
from .gguf_file import GgufFile
from .shards import open_shards
from .types import ALIGNMENT, Array, round_up

ARCHITECTURE = "fv-index"
VERSION = 1
SUFFIX = ".index"

_TENSORS = ("codes", "prior", "scale", "spread", "map", "mean_state", "mean_row", "constants")
_MAP_MULTIPLE = 16
_HALF_PEAK = 1024.0  # leaves 16-bit floats their whole precision over seven powers of ten
_PIECES, _PIECE_BYTES = 16, 1024
_READ_BYTES = 1 << 24
_FAILED_CHECK = "it failed its check against the plain head, so only FV_INDEX can choose it"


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


def code_bits(width: int) -> int:
    """Codes cost far less to read than the rows that they stand for."""
    return 1024 if width > 1024 else min(512, round_up(2 * width, 8))


def usual_fewest_rows(tokens: int) -> int:
    """What the runtime takes where a file does not say."""
    return min(max(tokens // 16, 512), 4096)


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
        "map": np.pad(tables.map / map_unit, ((0, 0), (0, -width % _MAP_MULTIPLE))).astype("<f2"),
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


def describe(path: Path, model: GgufFile | None) -> IndexInfo:
    """Judges an index as the runtime does."""
    version = bits = None
    check = {}
    try:
        file = GgufFile(path)
        if file.architecture != ARCHITECTURE:
            raise FrozenVocabError("it is not a code index")
        if (version := file.value("format_version")) != VERSION:
            raise FrozenVocabError(f"it has format version {version}, and this release reads {VERSION}")
        bits = file.value("code_bits")
        if file.tensors.keys() != set(_TENSORS) or file.value("checksum") != _checksum(list(map(file.data, _TENSORS))):
            raise FrozenVocabError("it is damaged")
        if file.tensors["codes"].shape[-1] != bits:
            raise FrozenVocabError("its key code_bits is damaged")
        check = {key.name: file.metadata.get(f"{ARCHITECTURE}.{key.name}") for key in fields(Check)}
        if model is None:
            raise FrozenVocabError("its model is not beside it")
        if file.value("model_fingerprint") != fingerprint(open_shards(model), file.value("head")):
            raise FrozenVocabError("it was made for other weights")
        if check["passed_check"] is False and os.environ.get("FV_INDEX") != str(path):
            raise FrozenVocabError(_FAILED_CHECK)
        problem = None
    except FrozenVocabError as error:
        problem = str(error)
    return IndexInfo(
        str(path), path.stat().st_size if path.is_file() else 0, version, bits, problem is None, problem, **check
    )


def describe_if_index(path: Path) -> IndexInfo | None:
    """Judges an index that was named itself, against the model whose name it extends."""
    if not is_index(path):
        return None
    model = path.with_name(path.name.removesuffix(SUFFIX))
    return describe(path, GgufFile(model) if model != path and is_gguf(model) else None)


def belongs_to(path: Path, model: GgufFile) -> bool:
    """Whether making it again would give the same file."""
    return describe(path, model).problem in (None, _FAILED_CHECK)


def passed_its_check(path: Path) -> bool:
    """One that cannot be read is left for the runtime to explain."""
    with contextlib.suppress(FrozenVocabError):
        return GgufFile(path).metadata.get(f"{ARCHITECTURE}.passed_check", True)
    return True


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
