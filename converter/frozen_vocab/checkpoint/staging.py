"""Lays a checkpoint out in a folder of links, for a program that we do not control."""

import json
import os
import shutil
from pathlib import Path, PurePosixPath

from ..errors import FrozenVocabError, reading
from ..files import read_json
from ..location import Location
from .readers import find_weights, shards_of

# No Python file is among them, so a repository's own code is never there to be run.
DESCRIBING_SUFFIXES = (".json", ".txt", ".model", ".tiktoken", ".jinja", ".spm", "README.md")
_OF_WEIGHTS = (".index.json", "adapter_config.json")


def folder_of(source: Location) -> Location:
    return source.parent if source.is_file() else source


def config_of(source: Location) -> dict[str, object]:
    file = folder_of(source) / "config.json"
    return read_json(file.fetch()) if file.is_file() else {}


def stage_description(source: Location, into: Path) -> Path:
    """Its config, tokenizer and model card."""
    folder = folder_of(source)
    into.mkdir(exist_ok=True)
    for name in folder.file_names():
        if name.endswith(DESCRIBING_SUFFIXES) and not name.endswith(_OF_WEIGHTS) and not (into / name).exists():
            link(folder / name, into / name)
    return into


def stage(source: Location, into: Path) -> Path:
    """Those, its weights under transformers' names, and the modules that sentence-transformers adds."""
    weights, folder = find_weights(source), folder_of(source)
    stage_description(source, into)
    is_index = weights.name.endswith(".index.json")
    shards = shards_of(weights) if is_index else [weights.name]
    name = "model.safetensors" if shards[0].endswith(".safetensors") else "pytorch_model.bin"
    link(weights, into / (f"{name}.index.json" if is_index else name))
    for shard in shards if is_index else ():
        link(folder / _inside(shard, weights), into / shard)
    for module in modules_of(folder):
        if path := module.get("path"):
            for name in (folder / _inside(path, folder)).file_names():
                if name in ("config.json", "model.safetensors"):
                    link(folder / path / name, into / path / name)
    return into


def modules_of(folder: Location) -> list[dict[str, str]]:
    if not (file := folder / "modules.json").is_file():
        return []
    with reading(file, "a list of modules"):
        return [{key: str(module[key]) for key in ("path", "type")} for module in json.loads(file.fetch().read_bytes())]


def link(file: Location, place: Path) -> None:
    place.parent.mkdir(parents=True, exist_ok=True)
    if os.name == "nt":  # where making a link takes a privilege
        shutil.copyfile(file.fetch(), place)
    else:
        place.symlink_to(file.fetch().resolve(strict=True))


def _inside(name: str, where: object) -> str:
    if PurePosixPath(name).is_absolute() or ".." in PurePosixPath(name).parts or "\\" in name:
        raise FrozenVocabError(f"{where} names {name}, which lies outside its folder.")
    return name
