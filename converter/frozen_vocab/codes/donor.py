"""Finds the token embedding of any model, fetching no more of it than that."""

import re
from dataclasses import dataclass
from pathlib import Path

from ..checkpoint.provenance import read_provenance
from ..checkpoint.readers import find_weights, open_contents
from ..checkpoint.tensor import Tensor
from ..errors import FrozenVocabError, listed
from ..files import read_json
from ..formats.gguf_file import GgufFile
from ..formats.limits import MAX_LENGTH, MAX_VOCABULARY, check_limit
from ..formats.model_names import find_gguf, names_gguf, open_gguf
from ..formats.shards import shard_with
from ..formats.types import Array, StrPath
from ..location import Location, locate

# In order of preference; a tied model may have been saved with only its head.
_EMBEDDING_NAMES = (
    "shared",
    "embed_tokens|wte|word_embeddings?|embed_in|tok_embeddings|token_embedding|tokens_embed|embeddings?",
    "lm_head",
)


@dataclass(frozen=True)
class Donor:
    embedding: Tensor
    file: Location
    paths: list[Path]

    @property
    def name(self) -> str:
        return self.file.repository or read_provenance(self.file, {}).name


def load_donor(source: StrPath) -> Donor:
    if names_gguf(source):
        file, shards = find_gguf(source), open_gguf(source)
        embedding, paths = _from_gguf(shards), [shard.path for shard in shards]
    else:
        shard = file = find_weights(locate(source))
        if file.name.endswith(".index.json") and isinstance(homes := read_json(file.fetch()).get("weight_map"), dict):
            wanted = file.parent / str(homes[_embedding_name(list(homes), file)])
            shard = wanted if wanted.is_file() else file
        contents = open_contents(shard)
        matrices = [name for name, tensor in contents.tensors.items() if len(tensor.shape) == 2]
        embedding, paths = contents.tensors[_embedding_name(matrices, file)], contents.paths
    if not embedding.is_float:
        raise FrozenVocabError(f"{embedding} is {embedding.dtype}. A donor must have float weights.")
    check_limit(embedding, "the vocabulary", embedding.shape[0], MAX_VOCABULARY)
    check_limit(embedding, "the width", embedding.shape[1], MAX_LENGTH)
    return Donor(embedding, file, paths)


def _embedding_name(names: list[str], file: Location) -> str:
    for pattern in _EMBEDDING_NAMES:
        found = [name for name in names if re.search(rf"(^|\.)({pattern})(\.weight)?$", name)]
        if len(found) == 1:
            return found[0]
        if found:
            raise FrozenVocabError(f"{file} has several embeddings ({listed(found)}). Save the one you mean alone.")
    if len(names) != 1:
        raise FrozenVocabError(f"{file} has no token embedding under a known name. Save it alone, as a .npy file.")
    return names[0]


def _from_gguf(shards: list[GgufFile]) -> Tensor:
    name = "token_embd.weight"
    file = shard_with(shards, name)
    if name not in file.tensors:
        raise FrozenVocabError(f"{file.path} has no embedding, so it cannot be a donor.")
    stored = file.tensors[name]
    data = file.data(name).reshape(stored.shape[0], -1)

    def rows(start: int, stop: int) -> Array:
        return stored.type.unpack(data[start:stop], (stop - start, stored.shape[1]))

    return Tensor(name, str(file.path), stored.shape, "float32", rows)
