"""Finds the GGUF that a name means: a file, a folder or a Hub repository, with `:Q4_K_M` to choose among several."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from ..errors import FrozenVocabError, listed
from ..files import is_gguf
from ..location import HubPath, Location, locate
from .gguf_file import GgufFile
from .index_file import SUFFIX
from .shards import open_shards, shard_names
from .types import StrPath

# What llama.cpp's -hf knows a drafting head's file by, for each --spec-type, in the order that it prefers them.
_HEADS = {"mtp": "mtp-", "dspark": "dspark", "dflash": "dflash-", "eagle3": "eagle3-"}
_COMPANIONS = _HEADS | {"mmproj": "(?i:mmproj)"}
_USUAL_TAGS = ("Q4_K_M", "Q8_0")
_TYPE = re.compile(r"(?<![a-z0-9])(?:[a-z]{0,2}q|b?f|[a-z]{2}fp)(\d+)(?![a-z0-9])", re.IGNORECASE)
CHECKPOINT_SUFFIXES = (".safetensors", ".pt", ".pth", ".bin", ".ckpt")
_MOST_LISTED = 30


@dataclass(frozen=True)
class FoundModel:
    file: Location  # its first part
    folder: Location | None = None  # that was searched for it
    name: str = ""  # in that folder

    def companion(self, kind: str) -> Location | None:
        """As -hf chooses: from the deepest folder that leads to the model, with the nearest number of bits."""
        if self.folder is None:
            return None
        own = PurePosixPath(self.name)
        names = (name for name in _ggufs_in(self.folder) if _is_companion(name, kind))
        near = [name for name in names if PurePosixPath(name).parent in own.parents]
        best = min(near, key=lambda name: (-name.count("/"), abs(_bits(name) - _bits(self.name))), default=None)
        return self.folder / best if best else None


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
    return find_model(model).file


def find_model(model: StrPath) -> FoundModel:
    place, tag = _locate_tagged(model)
    if not place.is_file():
        return _choose(place, _models_in(place), tag)
    first = place.parent / shard_names(place.name)[0]
    file = first if first.name != place.name and first.is_file() else place
    if isinstance(file, HubPath):
        return FoundModel(file, file.root, str(file.path))
    return FoundModel(file)  # its neighbours may belong to other models


def find_draft(name: str, target: FoundModel, kinds: Sequence[str]) -> Location | None:
    """The one named; or else the head, of a kind that --spec-type asks for, that is published beside the target."""
    wanted = [head for head in _HEADS if any(kind.startswith(f"draft-{head}") for kind in kinds)]
    if not name:
        return next(filter(None, map(target.companion, wanted)), None)
    place, tag = _locate_tagged(name)
    for head in () if place.is_file() else wanted if set(kinds) - {"none"} else _HEADS:
        if names := [each for each in _ggufs_in(place) if _is_companion(each, head)]:
            return _choose(place, names, tag).file
    return find_gguf(name)


def _choose(place: Location, names: list[str], tag: str | None) -> FoundModel:
    if not names:
        raise FrozenVocabError(
            f"One GGUF file is needed, and {place} holds none. Checkpoints go through fv-convert first."
        )
    if tag:
        fitting = [name for name in names if _has_tag(name, tag)]
    else:  # a lone model at the top is the one meant
        at_top = [name for name in names if "/" not in name]
        usual = ([name for name in names if _has_tag(name, each)] for each in _USUAL_TAGS)
        fitting = at_top if len(at_top) == 1 else next(filter(None, usual), names)
    if not fitting:
        raise FrozenVocabError(f"{place} has no {tag}. It holds {listed(names, _MOST_LISTED)}.")
    if len(fitting) > 1:
        raise FrozenVocabError(
            f"One GGUF file is needed, and {place} holds several: {listed(fitting, _MOST_LISTED)}. "
            f"Name one, as {place / fitting[0]}{'' if tag else ' or by its type, as in NAME:Q4_K_M'}."
        )
    return FoundModel(place / fitting[0], place, fitting[0])


def names_gguf(source: StrPath | Location) -> bool:
    """For the commands that take a checkpoint too. That comes first where a folder holds both."""
    place, tag = _locate_tagged(source)
    if place.is_file():
        return place.name.endswith(".gguf") if isinstance(place, HubPath) else is_gguf(place.path)
    has_checkpoint = any(name.endswith(CHECKPOINT_SUFFIXES) for name in place.file_names())
    return bool(tag) or (not has_checkpoint and bool(_models_in(place)))


def locate_unconverted(name: StrPath) -> tuple[Location, str | None] | None:
    """With its tag, if the name means a checkpoint that has no GGUF beside it."""
    place, tag = _locate_tagged(name)
    if place.is_file():
        is_checkpoint = place.name.endswith((*CHECKPOINT_SUFFIXES, ".index.json")) and not names_gguf(place)
    else:
        is_checkpoint = any(each.endswith(CHECKPOINT_SUFFIXES) for each in place.file_names()) and not _models_in(place)
    return (place, tag) if is_checkpoint else None


def _locate_tagged(model: StrPath | Location) -> tuple[Location, str | None]:
    if isinstance(model, Location):
        return model, None
    text = os.fspath(model)
    found = re.fullmatch(r"(.{2,}):(\w[\w.-]*)", text, re.S)
    if not found or Path(text).expanduser().exists():
        return locate(model), None
    place, tag = locate(found[1]), None if found[2] == "latest" else found[2]
    if tag and place.is_file():
        raise FrozenVocabError(f"{place} is one file, so :{tag} has nothing to choose from. Leave it out.")
    return place, tag


def _ggufs_in(place: Location) -> list[str]:
    return sorted({shard_names(name)[0] for name in place.names_below() if name.endswith(".gguf")})


def _is_companion(name: str, kind: str) -> bool:
    return bool(re.search(_COMPANIONS[kind], PurePosixPath(name).name))


def _models_in(place: Location) -> list[str]:
    """A model's name may say that an importance matrix made it, so such a name counts where nothing else does."""
    names = [name for name in _ggufs_in(place) if not any(_is_companion(name, kind) for kind in _COMPANIONS)]
    plain = [name for name in names if "imatrix" not in PurePosixPath(name).name.lower()]
    return plain or [name for name in names if _bits(name)]


def _bits(name: str) -> int:
    """As its type says, or 0."""
    return int(found[-1]) if (found := _TYPE.findall(PurePosixPath(name).name)) else 0


def _has_tag(name: str, tag: str) -> bool:
    """F16 is not BF16, and Q4_K is not Q4_K_M."""
    return bool(re.search(rf"(?<![a-z0-9]){re.escape(tag)}(?![a-z0-9_])", name, re.IGNORECASE))
