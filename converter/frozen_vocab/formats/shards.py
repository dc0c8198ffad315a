"""A GGUF that llama-gguf-split may have cut into several files."""

import re
from pathlib import Path

from ..errors import FrozenVocabError
from .gguf_file import GgufFile


def shard_names(name: str) -> list[str]:
    """The names of all the parts, given that of any one."""
    if not (found := re.fullmatch(r"(.*)-\d{5}-of-(\d{5})\.gguf", name, re.S)):
        return [name]
    return [f"{found[1]}-{part + 1:05}-of-{found[2]}.gguf" for part in range(int(found[2]))] or [name]


def open_shards(given: GgufFile) -> list[GgufFile]:
    """Every part, in order. The first holds the metadata."""
    count = given.metadata.get("split.count", 1)
    if count <= 1:
        return [given]
    names = shard_names(given.path.name)
    if len(names) != count:
        raise FrozenVocabError(
            f"{given.path} is one of {count} parts, so its name must end like -00001-of-{count:05}.gguf."
        )
    paths: list[Path] = [given.path.with_name(name) for name in names]
    return [given if path == given.path else GgufFile(path) for path in paths]
