"""Opens weight and array files without loading them."""

import functools
import json
import math
import pickle
import re
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import safetensors

from ..errors import FrozenVocabError, listed, reading
from ..files import check_readable, read_json
from ..formats.types import Array
from ..location import Location
from .tensor import Tensor

_SAFETENSORS_TYPES = {
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    "BF16": "bfloat16",
    "BOOL": "bool",
}
_NOT_WEIGHTS = re.compile(
    r"\.|(optimizer|scheduler|scaler|rng_state|random_states|training_args|training_state|adapter_model)(?![a-z])"
)
# In the order in which transformers looks for them.
_STANDARD_NAMES = [name + end for name in ("model.safetensors", "pytorch_model.bin") for end in ("", ".index.json")]


@dataclass
class Contents:
    tensors: dict[str, Tensor]
    arm: str | None = None
    paths: list[Path] = field(default_factory=list)
    donor: str | None = None  # of the codes


def find_weights(source: Location) -> Location:
    """The file itself; else the one that transformers would load; else a folder's only checkpoint."""
    if source.is_file():
        return source
    if (config := source / "config.json").is_file() and (
        named := read_json(config.fetch()).get("transformers_weights")
    ):
        return source / str(named)
    names = [name for name in source.file_names() if not _NOT_WEIGHTS.match(name)]
    stale = [name for name in names if name.endswith(".index.json") and _has_no_shard(source / name)]
    names = [name for name in names if name not in stale]
    if standard := [name for name in _STANDARD_NAMES if name in names]:
        return source / standard[0]
    for suffixes in (".safetensors.index.json", ".safetensors", ".index.json", (".pt", ".pth", ".bin", ".ckpt")):
        found = [name for name in names if name.endswith(suffixes)]
        if len(found) == 1:
            return source / found[0]
        if found:
            raise FrozenVocabError(f"{source} holds several checkpoints ({listed(found)}) and no index. Name one.")
    if stale:
        return source / stale[0]  # opening it names the shard that is missing
    raise FrozenVocabError(f"{source} holds no .safetensors or .pt file. Name the checkpoint, or the folder it is in.")


def _has_no_shard(index: Location) -> bool:
    try:
        return not any((index.parent / name).is_file() for name in shards_of(index))
    except FrozenVocabError:
        return False  # it is reported if it is chosen


def shards_of(index: Location) -> list[str]:
    weight_map = read_json(index.fetch()).get("weight_map")
    if not isinstance(weight_map, dict) or not all(isinstance(name, str) for name in weight_map.values()):
        raise FrozenVocabError(f"{index} has no weight_map of tensors to files, so it is not a shard index.")
    return sorted(set(weight_map.values()))


def already_a_gguf(source: object) -> FrozenVocabError:
    return FrozenVocabError(
        f"{source} is already a GGUF, which `fv run` takes as it is and `fv index` may speed up. "
        "For this command, give the checkpoint that it was made from."
    )


def open_contents(file: Location) -> Contents:
    if file.name.endswith(".index.json"):
        return _open_shards(file)
    path = file.fetch()
    check_readable(path)
    with path.open("rb") as stream:
        head = stream.read(9)
    if head.startswith(b"GGUF"):
        raise already_a_gguf(file)
    if head.startswith(b"\x93NUMPY") or path.suffix == ".npz":
        return _open_numpy(path)
    if head[8:] == b"{":
        return _open_safetensors(path)
    if head.startswith((b"PK", b"\x80")):
        return _TorchFile(path).contents()
    raise FrozenVocabError(f"{file} is not a safetensors, PyTorch or numpy file. If it is damaged, fetch it again.")


def _open_shards(index: Location) -> Contents:
    merged = Contents({}, paths=[index.fetch()])
    for name in shards_of(index):
        if not (index.parent / name).is_file() or PurePosixPath(name).name.endswith(".index.json"):
            raise FrozenVocabError(f"{index} names the shard {name}, which is not in that folder. Fetch it.")
        shard = open_contents(index.parent / name)
        if repeated := sorted(shard.tensors.keys() & merged.tensors.keys()):
            raise FrozenVocabError(f"Shard {name} repeats {listed(repeated)}. The shards come from different saves.")
        merged.tensors |= shard.tensors
        merged.arm, merged.donor = merged.arm or shard.arm, merged.donor or shard.donor
        merged.paths += shard.paths
    return merged


def _open_numpy(path: Path) -> Contents:
    with reading(path, "numpy arrays"):
        loaded = np.load(path, mmap_mode="r")
        arrays = {path.stem: loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
        donor = str(arrays.pop("donor")) if "donor" in arrays and arrays["donor"].dtype.kind == "U" else None
        return Contents(
            {name: Tensor.of(array, name, str(path)) for name, array in arrays.items()}, None, [path], donor
        )


def _open_safetensors(path: Path) -> Contents:
    # The library checks the file. Reading is done here, as it gives bfloat16 only through torch, which is slow
    # to import, and its mapping would keep every page it has read in memory.
    with reading(path, "safetensors"), safetensors.safe_open(path, "numpy"), path.open("rb") as stream:
        header = json.loads(stream.read(int.from_bytes(stream.read(8), "little")))
        data_start = stream.tell()
    metadata = header.pop("__metadata__", None) or {}
    tensors = {}
    for name, entry in header.items():
        shape, dtype = tuple(entry["shape"]), _SAFETENSORS_TYPES.get(entry["dtype"], entry["dtype"])
        rows = functools.partial(_read_rows, path, data_start + entry["data_offsets"][0], shape, dtype)
        tensors[name] = Tensor(name, str(path), shape, dtype, rows)
    return Contents(tensors, metadata.get("arm"), [path], metadata.get("donor"))


def _read_rows(path: Path, offset: int, shape: tuple[int, ...], dtype: str, start: int, stop: int) -> Array:
    stored, width = np.dtype("uint16" if dtype == "bfloat16" else dtype), math.prod(shape[1:])
    with reading(path, "safetensors"):  # this runs while the output is written, which must not get the blame
        values = np.fromfile(path, stored, (stop - start) * width, offset=offset + start * width * stored.itemsize)
        values = values.reshape(stop - start, *shape[1:])
    return np.left_shift(values, 16, dtype=np.uint32).view(np.float32) if dtype == "bfloat16" else values


class _TorchFile:
    # Pages of a mapping stay resident until it is dropped, so the file is mapped afresh after this many bytes.
    _REMAP_BYTES = 128 << 20

    def __init__(self, path: Path) -> None:
        self._path = path
        # torch goes by a path's suffix, so under this one it gets an open file, which it cannot map.
        self._is_mapped = zipfile.is_zipfile(path) and path.suffix != ".safetensors"
        self._load()

    def contents(self) -> Contents:
        tensors = {}
        for name, value in self._weights.items():
            dtype = str(value.dtype).removeprefix("torch.")
            tensors[name] = Tensor(
                name, str(self._path), tuple(value.shape), dtype, functools.partial(self._rows, name)
            )
        return Contents(tensors, self._arm, [self._path])

    def _load(self) -> None:
        import torch

        with reading(self._path, "a PyTorch checkpoint"), self._path.open("rb") as stream:
            try:
                saved = torch.load(
                    self._path if self._is_mapped else stream, "cpu", weights_only=True, mmap=self._is_mapped
                )
            except pickle.UnpicklingError as error:
                needed = re.search(r"GLOBAL (\S+)", str(error))
                raise FrozenVocabError(
                    f"{self._path} needs more than weights_only=True to load{f' ({needed[1]})' if needed else ''}, "
                    "which could run code. If you trust it, load it yourself and save only its state_dict."
                ) from error
        saved = saved if isinstance(saved, Mapping) else {self._path.stem: saved}
        nested = (saved[key] for key in ("model", "state_dict", "model_state_dict") if key in saved)
        weights = next((entry for entry in nested if isinstance(entry, Mapping)), saved)
        self._weights: dict[str, Any] = {str(k): v for k, v in weights.items() if isinstance(v, torch.Tensor)}
        config = saved.get("config")
        arm = saved.get("arm") or (config.get("arm") if isinstance(config, Mapping) else None)
        self._arm = None if arm is None else str(arm)
        self._bytes_read = 0

    def _rows(self, name: str, start: int, stop: int) -> Array:
        if self._bytes_read > self._REMAP_BYTES and self._is_mapped:
            self._load()
        rows = self._weights[name].detach()[start:stop]
        self._bytes_read += rows.nbytes
        return (rows.float() if str(rows.dtype) == "torch.bfloat16" else rows).numpy().copy()
