"""A GGUF that llama-gguf-split may have cut into several files."""

import re
from collections.abc import Sequence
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


def bytes_per_token(shards: Sequence[GgufFile]) -> int:
    """The weights that decoding reads: no input embedding that is not also the head, and only the chosen experts."""
    sizes = {name: tensor.size for shard in shards for name, tensor in shard.tensors.items()}
    if "output.weight" in sizes:
        sizes.pop("token_embd.weight", None)
    used, experts = (shards[0].metadata.get(f"{shards[0].architecture}.expert_{key}count") for key in ("used_", ""))
    share = used / experts if isinstance(used, int) and experts else 1
    return int(sum(size * share if "_exps." in name else size for name, size in sizes.items()))


def shard_with(shards: Sequence[GgufFile], tensor: str) -> GgufFile:
    """The part that holds a tensor, or the first if none does."""
    return next((shard for shard in shards if tensor in shard.tensors), shards[0])
