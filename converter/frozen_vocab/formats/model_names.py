"""Finds the GGUF that a name means: a file, a folder or a Hub repository, with `:Q4_K_M` to choose among several."""

import os
import re
from pathlib import Path

from ..errors import FrozenVocabError, listed
from ..files import is_gguf
from ..location import HubPath, Location, locate
from .gguf_file import GgufFile
from .index_file import SUFFIX
from .shards import open_shards, shard_names
from .types import StrPath

_NOT_A_MODEL = re.compile(r"mmproj|(?<![a-z])imatrix\.gguf$", re.IGNORECASE)
_CHECKPOINT_SUFFIXES = (".safetensors", ".pt", ".pth", ".bin", ".ckpt")
_MOST_LISTED = 30


def open_gguf(model: StrPath) -> list[GgufFile]:
    """Every part of the model, in order."""
    return open_shards(GgufFile(fetch_gguf(model)))


def fetch_gguf(model: StrPath) -> Path:
    """The model's first part. The others are fetched too, and so is an index that is published beside it."""
    return fetch_found(find_gguf(model))


def fetch_found(file: Location) -> Path:
    for name in [*shard_names(file.name)[1:], *([] if os.environ.get("FV_INDEX") else [file.name + SUFFIX])]:
        if (file.parent / name).is_file():
            (file.parent / name).fetch()
    return file.fetch()


def find_gguf(model: StrPath) -> Location:
    place, tag = _locate_tagged(model)
    if place.is_file():
        first = place.parent / shard_names(place.name)[0]
        return first if first.name != place.name and first.is_file() else place
    models = _models_in(place)
    if not models:
        raise FrozenVocabError(
            f"One GGUF file is needed, and {place} holds none. Checkpoints go through fv-convert first."
        )
    if tag:
        fitting = [name for name in models if _has_tag(name, tag)]
    else:  # a lone model at the top is the one meant
        at_top = [name for name in models if "/" not in name]
        fitting = at_top if len(at_top) == 1 else models
    if not fitting:
        raise FrozenVocabError(f"{place} has no {tag}. It holds {listed(models, _MOST_LISTED)}.")
    if len(fitting) > 1:
        raise FrozenVocabError(
            f"One GGUF file is needed, and {place} holds several: {listed(fitting, _MOST_LISTED)}. "
            f"Name one, as {place / fitting[0]}{'' if tag else ' or by its type, as in NAME:Q4_K_M'}."
        )
    return place / fitting[0]


def names_gguf(source: StrPath) -> bool:
    """For the commands that take a checkpoint too. That comes first where a folder holds both."""
    place, tag = _locate_tagged(source)
    if place.is_file():
        return place.name.endswith(".gguf") if isinstance(place, HubPath) else is_gguf(place.path)
    has_checkpoint = any(name.endswith(_CHECKPOINT_SUFFIXES) for name in place.file_names())
    return bool(tag) or (not has_checkpoint and bool(_models_in(place)))


def _locate_tagged(model: StrPath) -> tuple[Location, str | None]:
    text = os.fspath(model)
    found = re.fullmatch(r"(.{2,}):(\w[\w.-]*)", text, re.S)
    if not found or Path(text).expanduser().exists():
        return locate(model), None
    place, tag = locate(found[1]), None if found[2] == "latest" else found[2]
    if tag and place.is_file():
        raise FrozenVocabError(f"{place} is one file, so :{tag} has nothing to choose from. Leave it out.")
    return place, tag


def _models_in(place: Location) -> list[str]:
    firsts = {shard_names(name)[0] for name in place.names_below() if name.endswith(".gguf")}
    return sorted(name for name in firsts if not _NOT_A_MODEL.search(name.rpartition("/")[2]))


def _has_tag(name: str, tag: str) -> bool:
    """F16 is not BF16, and Q4_K is not Q4_K_M."""
    return bool(re.search(rf"(?<![a-z0-9]){re.escape(tag)}(?![a-z0-9_])", name, re.IGNORECASE))
