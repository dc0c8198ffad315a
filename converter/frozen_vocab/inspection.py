"""Reads a GGUF back: a description, and tensors as arrays."""

import collections
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from .design.design import ARMS, Design
from .errors import FrozenVocabError, reading
from .formats import index_file, prior
from .formats.frozen_types import FV_CODE, Ternary, signs
from .formats.gguf_file import GgufFile
from .formats.hub_header import HubHeader
from .formats.index_file import IndexInfo
from .formats.kernel_types import BODIES, kernels_for
from .formats.model_names import fetch_found, find_gguf, open_gguf
from .formats.shards import open_shards, shard_names, shard_with
from .formats.types import ARCHITECTURE, MATRICES, Array
from .indexing.places import find_index
from .indexing.saving import expected_saving
from .location import HubPath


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
    vocabulary: str = "learned"  # or "codes"
    donor: str | None = None  # the model that the codes came from
    kernels: dict[str, str] = field(default_factory=dict)  # for each type of matrix, "tuned" or "ggml"
    index_saving: float | None = None  # the share of a token's reading that an index saves; None if it can have none


def design_of(file: GgufFile) -> Design:
    if file.architecture == ARCHITECTURE:
        body = file.value("body")
        return Design(body, file.value("vocabulary"), body == "ternary" and file.value("ternary_input_norm"))
    if file.is_ours and file.value("arm") not in ARMS:
        raise FrozenVocabError(f"{file.path} names the unknown arm {file.value('arm')!r}.")
    return ARMS[file.value("arm") if file.is_ours else "A"]


def _family_of(file: GgufFile) -> str:
    return file.value("family") if file.architecture == ARCHITECTURE else file.architecture.removeprefix("frozen-")


def part_of(name: str) -> str:
    if name.startswith("token_embd.") or name == "output.weight":
        return {"codes": "codes", "prior": "prior", "weight": "embedding"}.get(name.split(".")[1], "maps")
    return "norms" if name.endswith("norm.weight") or name.startswith("rope_freqs.") else "body"


def inspect(model: str | os.PathLike[str]) -> ModelInfo:
    """Describes a GGUF from its header, and downloads no model. Tensors are read only to see whether an index fits."""
    found = find_gguf(model)
    if isinstance(found, HubPath) and not found.is_downloaded():
        return _describe(str(found), [HubHeader(found.parent / name) for name in shard_names(found.name)], None)
    shards = open_shards(GgufFile(fetch_found(found)))
    return _describe(str(shards[0].path), shards, None if design_of(shards[0]).has_codes else find_index(shards))


def _describe(path: str, shards: Sequence[GgufFile], index_path: Path | None) -> ModelInfo:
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
    design = design_of(file)
    body_type = body_types.most_common(1)[0][0] if body_types else "none"
    only_looked_up = "token_embd.weight" if any(t.name == "output.weight" for t in tensors) else None
    multiplied = {t.type for t in tensors if len(t.shape) > 1 and t.name != only_looked_up}
    return ModelInfo(
        path=path,
        name=file.metadata.get("general.name"),
        license=file.metadata.get("general.license"),
        source_url=file.metadata.get("general.source.repo_url"),
        arm=None if body_type in BODIES else design.arm,
        architecture=file.architecture,
        format_version=file.value("format_version") if file.is_ours else None,
        body_type=body_type,
        vocabulary_size=file.vocabulary_size,
        code_bits=file.value("code_bits") if design.has_codes else None,
        width=file.value("embedding_length"),
        layers=file.value("block_count"),
        context=file.value("context_length"),
        size=size,
        parts=dict(parts),
        tensors=tensors,
        index=index_file.describe(index_path, file) if index_path else None,
        family=_family_of(file),
        body=BODIES.get(body_type, design.body),
        vocabulary=design.vocabulary,
        donor=file.metadata.get("general.base_model.0.name") if design.has_codes else None,
        kernels=kernels_for(multiplied),
        index_saving=expected_saving(shards),
    )


def read_tensor(model: str | os.PathLike[str], name: str) -> Array:
    """One tensor without its padding: codes as int8 signs, all else as float32 with any scale applied."""
    return decode_tensor(shard_with(open_gguf(model), name), name)


def decode_tensor(file: GgufFile, name: str) -> Array:
    if name not in file.tensors:
        raise FrozenVocabError(f"{file.path} has no tensor {name}. `fv inspect --tensors` lists them.")
    tensor, data = file.tensors[name], file.data(name)
    with reading(f"Tensor {name} in {file.path}", tensor.type.name):
        if tensor.type is FV_CODE:
            return signs(FV_CODE.unpack(data, (file.vocabulary_size, tensor.shape[1])))
        if isinstance(tensor.type, Ternary):
            _, layer, matrix, _ = name.split(".")
            scale = file.value("ternary_scales")[int(layer) * len(MATRICES) + MATRICES.index(matrix)]
            return tensor.type.unpack(data, _matrix_shape(file, matrix)) * np.float32(scale)
        if file.is_ours and name == "token_embd.prior":
            values = data.view("<i2" if tensor.type.name == "I16" else "<f4")[: file.vocabulary_size]
            return prior.decode(prior.StoredPrior(values, file.value("prior_step"), file.value("prior_offset")))
        return tensor.type.unpack(data, tensor.shape)


def _matrix_shape(file: GgufFile, matrix: str) -> tuple[int, int]:
    width, inner, head = map(file.value, ("embedding_length", "feed_forward_length", "attention.key_length"))
    q, kv = file.value("attention.head_count") * head, file.value("attention.head_count_kv") * head
    shapes = ((q, width), (kv, width), (kv, width), (width, q), (inner, width), (inner, width), (width, inner))
    return shapes[MATRICES.index(matrix)]
