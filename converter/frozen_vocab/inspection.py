"""Reads a GGUF back: a description, and tensors as arrays."""

import collections
import os
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np

from .building.build import Build
from .design.design import Design
from .errors import FrozenVocabError, reading
from .files import is_gguf
from .formats import index_file, prior, residuals
from .formats.frozen_types import FV_CODE, Ternary, signs
from .formats.gguf_file import GgufFile
from .formats.hub_header import HubHeader
from .formats.index_file import IndexInfo
from .formats.low_bit_types import BODIES
from .formats.model_names import fetch_found, find_gguf, open_gguf
from .formats.shards import open_shards, shard_names, shard_with
from .formats.types import MATRICES, Array
from .freezing.plan import USUAL_WEIGHT_BITS, bytes_saved, tables_of
from .freezing.report import FreezeReport
from .location import HubPath
from .runtime.report import Report, runtime_report

_VOCABULARY_PARTS = {"weight": "embedding", "codes": "codes", "prior": "prior", "residuals": "residuals"}
_VOCABULARY_PARTS |= dict.fromkeys(("map", "input_map", "output_map"), "maps")
_INTEGERS = {"I8": "i1", "I32": "<i4", "I64": "<i8"}
_NOT_BUILT = "the runtime is not built; run `fv build`"


@dataclass(frozen=True)
class TensorInfo:
    name: str
    type: str
    shape: tuple[int, ...]  # rows first, padding included
    size: int  # in bytes


@dataclass(frozen=True)
class ModelInfo:
    path: str  # an hf:// address, for a model that has not been downloaded
    name: str | None
    license: str | None
    source_url: str | None
    arm: str | None  # None where the paper has no name for this body and vocabulary
    architecture: str
    format_version: int | None
    body_type: str
    vocabulary_size: int
    code_bits: int | None
    width: int
    layers: int
    context: int
    size: int  # in bytes
    parts: dict[str, int]  # bytes for each part of the file; they add up to `size`
    tensors: tuple[TensorInfo, ...]
    index: IndexInfo | None = None  # the code index that the runtime would try
    family: str | None = None  # for another project's file, its architecture
    body: str = "float"  # or "ternary", or "binary"
    vocabulary: str = "learned"  # or "codes", or "residuals" for a GGUF from `fv freeze`
    donor: str | None = None  # the model that the codes came from
    kernels: dict[str, str] = field(default_factory=dict)  # for each type of matrix, "tuned" or "ggml"
    index_saving: float | None = None  # the share of a token's reading that an index saves; None if it can have none
    freezing_saving: int | None = None  # the bytes that `fv freeze` would save; None if it cannot take the model
    runtime: Report | None = None  # the report that those three and `index` come from
    no_runtime: str | None = None  # why there is none
    kind: str = "model"  # or "adapter" or "mmproj", which have 0 for the shape above
    freezing: FreezeReport | None = None  # from `convert`, if it froze the model


def design_of(file: GgufFile) -> Design:
    keys = file.own_keys
    body: Literal["float", "ternary"] = "ternary" if "ternary_input_norm" in keys else "float"
    return Design(body, "codes" if "code_bits" in keys else "learned", keys.get("ternary_input_norm", False))


def part_of(name: str) -> str:
    table, _, ending = name.partition(".")
    if table in residuals.TABLES and ending != "bias":
        return _VOCABULARY_PARTS.get(ending, "scales")
    return "norms" if name.endswith("norm.weight") or name.startswith("rope_freqs.") else "body"


def inspect(model: str | os.PathLike[str]) -> ModelInfo:
    """Describes a GGUF from its header, and downloads and builds nothing. A built runtime says what it would get."""
    found = find_gguf(model)
    if isinstance(found, HubPath) and not found.is_downloaded():
        headers = [HubHeader(found.parent / name) for name in shard_names(found.name)]
        with tempfile.TemporaryDirectory() as folder:
            hollow = [header.write_hollow(Path(folder)) for header in headers]
            return _describe(str(found), headers, *_ask_runtime(hollow[0]))
    shards = open_shards(GgufFile(fetch_found(found)))
    return _describe(str(shards[0].path), shards, *_ask_runtime(shards[0].path))


def inspect_index(path: Path) -> IndexInfo:
    """An index that was named itself is judged against the model whose name it extends."""
    model = path.with_name(path.name.removesuffix(index_file.SUFFIX))
    if model == path or not is_gguf(model):
        return index_file.describe(path, "its model is not beside it")
    report, problem = _ask_runtime(model, "auto")
    if report and report["index"]["path"] != str(path):
        report, problem = _ask_runtime(model, path)
    return index_file.describe(path, report["index"]["reason"] if report else problem)


def _ask_runtime(model: Path, index: str | Path | None = None) -> tuple[Report | None, str | None]:
    try:
        build = Build()
        return (
            (runtime_report(build.tools, model, index), None) if build.is_finished("fv-inspect") else (None, _NOT_BUILT)
        )
    except FrozenVocabError as error:
        return None, str(error)


def _describe(path: str, shards: Sequence[GgufFile], report: Report | None, no_report: str | None) -> ModelInfo:
    file = shards[0]
    tensors = tuple(TensorInfo(name, t.type.name, t.shape, t.size) for s in shards for name, t in s.tensors.items())
    parts: collections.Counter[str] = collections.Counter()
    body_types: collections.Counter[str] = collections.Counter()
    for tensor in tensors:
        parts[part_of(tensor.name)] += tensor.size
        if part_of(tensor.name) == "body":
            body_types[tensor.type] += tensor.size
    parts["tokenizer"] = sum(size for key, size in file.metadata_sizes.items() if key.startswith("tokenizer."))
    size = sum(shard.size for shard in shards)
    parts["header"] = size - parts.total()
    design, kind = design_of(file), file.kind
    body_type = body_types.most_common(1)[0][0] if body_types else "none"
    index, is_frozen = report["index"] if report else {}, residuals.is_frozen(shards)
    can_freeze = index.get("code_bits") and not is_frozen
    codes = [tensor.shape[1] for tensor in tensors if tensor.type == FV_CODE.name]
    return ModelInfo(
        path=path,
        name=file.metadata.get("general.name"),
        license=file.metadata.get("general.license"),
        source_url=file.metadata.get("general.source.repo_url"),
        arm=None if body_type in BODIES or is_frozen or kind != "model" else design.arm,
        architecture=file.architecture,
        format_version=file.own_keys.get("format_version"),
        body_type=body_type,
        vocabulary_size=file.vocabulary_size,
        code_bits=codes[0] if codes else None,
        width=file.value("embedding_length") if kind == "model" else 0,
        layers=file.value("block_count") if kind == "model" else 0,
        context=file.value("context_length") if kind == "model" else 0,
        size=size,
        parts=dict(parts),
        tensors=tensors,
        index=index_file.describe(Path(index["path"]), index["reason"])
        if index.get("path") and not is_frozen
        else None,
        family=file.own_keys.get("family", file.architecture),
        body=BODIES.get(body_type, design.body),
        vocabulary="residuals" if is_frozen else design.vocabulary,
        donor=file.metadata.get("general.base_model.0.name") if design.has_codes else None,
        kernels={name: found["kernel"] for name, found in report["weights"].items()} if report else {},
        index_saving=index.get("saving"),
        freezing_saving=bytes_saved(tables_of(shards, USUAL_WEIGHT_BITS, index["code_bits"])) if can_freeze else None,
        runtime=report,
        no_runtime=no_report if kind == "model" else f"an {kind} runs only beside its model",
        kind=kind,
    )


def read_tensor(model: str | os.PathLike[str], name: str) -> Array:
    """One tensor without its padding: codes as int8 signs, all else as float32 with any scale applied."""
    shards, table = open_gguf(model), name.removesuffix(".weight")
    if f"{table}.residuals" in shards[0].tensors:
        return residuals.read_table(shards[0], table)
    return decode_tensor(shard_with(shards, name), name)


def decode_tensor(file: GgufFile, name: str) -> Array:
    if name not in file.tensors:
        raise FrozenVocabError(f"{file.path} has no tensor {name}. `fv inspect --tensors` lists them.")
    tensor, data = file.tensors[name], file.data(name)
    with reading(f"Tensor {name} in {file.path}", tensor.type.name):
        if tensor.type is FV_CODE:
            return signs(FV_CODE.unpack(data, (file.vocabulary_size, tensor.shape[1])))
        if isinstance(tensor.type, Ternary):
            _, layer, matrix, _ = name.split(".")
            scale = file.own_keys["ternary_scales"][int(layer) * len(MATRICES) + MATRICES.index(matrix)]
            return tensor.type.unpack(data, _matrix_shape(file, matrix)) * np.float32(scale)
        if tensor.type.name in _INTEGERS:
            return data.view(_INTEGERS[tensor.type.name]).reshape(tensor.shape)
        if "code_bits" in file.own_keys and name == "token_embd.prior":
            values = data.view("<i2" if tensor.type.name == "I16" else "<f4")[: file.vocabulary_size]
            return prior.decode(prior.StoredPrior(values, file.own_keys["prior_step"], file.own_keys["prior_offset"]))
        return tensor.type.unpack(data, tensor.shape)


def _matrix_shape(file: GgufFile, matrix: str) -> tuple[int, int]:
    width, inner, head = map(file.value, ("embedding_length", "feed_forward_length", "attention.key_length"))
    q, kv = file.value("attention.head_count") * head, file.value("attention.head_count_kv") * head
    shapes = ((q, width), (kv, width), (kv, width), (width, q), (inner, width), (inner, width), (width, inner))
    return shapes[MATRICES.index(matrix)]
