"""Measures a changed vocabulary against the original, in the runtime."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from ..formats.ggml_types import GgmlType
from ..formats.gguf_copy import NewTensor, write_copy
from ..formats.gguf_file import GgufFile
from ..formats.shards import shard_with
from ..formats.tensor_type import TensorType
from ..formats.types import Array
from ..indexing.head import Head
from ..runtime.ggml import Ggml
from ..runtime.sample import Sampler
from .plan import Table
from .report import Verdict

POSITIONS = 1024

# In order of size, and the better first where two are as large.
_PLAIN_TYPES = ("Q2_K", "Q3_K", "IQ4_XS", "Q4_K", "Q4_0", "Q5_K", "Q5_0", "Q6_K", "Q8_0", "F16")
_CHUNK_ROWS = 4096


def judge(
    vocabulary: str, path: Path, sampler: Sampler, seed: int, data: str, advance: Callable[[float], object]
) -> Verdict:
    found = sampler.compare(path, POSITIONS, seed, data, advance)
    return Verdict(vocabulary, path.stat().st_size, found["mean_kl"], found["same_top_token"], found["speed"])


def plain_type(tables: Sequence[Table]) -> TensorType:
    """The smallest that the tables' widths allow, and that has about as many bits a weight or more."""
    kinds = [
        kind for kind in map(GgmlType.named, _PLAIN_TYPES) if all(t.width % kind.block_values == 0 for t in tables)
    ]
    return next((k for k in kinds if 8 * k.block_bytes / k.block_values > tables[0].weight_bits - 0.1), kinds[-1])


def write_plain(path: Path, shards: Sequence[GgufFile], names: Sequence[str], kind: TensorType, tools: Path) -> None:
    """The model with those tensors rounded to one of llama.cpp's own types."""
    ggml = Ggml(tools)

    def pieces(table: Head) -> Iterator[Array]:
        for first in range(0, table.tokens, _CHUNK_ROWS):
            yield ggml.pack(kind, table.rows(first, _CHUNK_ROWS))

    tables = {name: Head(shard_with(shards, name), name, tools) for name in names}
    replaced = {name: [NewTensor(name, kind, (t.tokens, t.width), pieces(t))] for name, t in tables.items()}
    write_copy(path, shards, replaced, {}, lambda _: None)
