"""Works out, from a GGUF's header alone, which tables freezing would replace and how large they would be."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..formats.gguf_file import GgufFile
from ..formats.limits import MAX_INDEXED_WIDTH, MAX_LENGTH
from ..formats.residuals import CHAIN, MOST_DEPTH, TABLES
from ..formats.types import round_up

USUAL_WEIGHT_BITS = 4.5
SAMPLE_TOKENS = 8192

# Beside its residual, a token has a depth and a step. In a head it also has a code, a prior, two scales and a spread.
_TOKEN_BITS, _HEAD_TOKEN_BITS = 8 + 16, 32 + 3 * 16
_LEAST_SAVING = 0.02  # of a table; freezing rounds the weights once more, which is not worth less


@dataclass(frozen=True)
class Table:
    name: str  # without ".weight"
    tokens: int
    width: int
    stored_size: int
    is_head: bool
    weight_bits: float
    code_bits: int

    @property
    def padded_width(self) -> int:
        return round_up(self.width, CHAIN)

    @property
    def mean_depth(self) -> float:
        return min((self.weight_bits * self.width - self._fixed_bits) / self.padded_width, MOST_DEPTH)

    @property
    def least_weight_bits(self) -> float:
        return (self.padded_width + self._fixed_bits) / self.width

    @property
    def size(self) -> int:
        rows = self.tokens * (self.mean_depth * self.padded_width + self._fixed_bits) / 8
        return int(rows) + (2 * self.padded_width * self.width if self.is_head else 0)

    @property
    def gains(self) -> bool:
        return self.size < (1 - _LEAST_SAVING) * self.stored_size

    @property
    def _fixed_bits(self) -> int:
        return _TOKEN_BITS + (self.code_bits + _HEAD_TOKEN_BITS if self.is_head else 0)


def tables_of(shards: Sequence[GgufFile], weight_bits: float, code_bits: int) -> list[Table]:
    """Those with a row for each token. `code_bits` is the runtime's choice for the head."""
    stored = {name: tensor for shard in shards for name, tensor in shard.tensors.items()}
    head, found = "output" if "output.weight" in stored else "token_embd", []
    for name in TABLES:
        tensor = stored.get(f"{name}.weight")
        if tensor and len(tensor.shape) == 2 and tensor.shape[0] == shards[0].vocabulary_size:
            tokens, width = tensor.shape
            if width <= (MAX_INDEXED_WIDTH if name == head else MAX_LENGTH):
                found.append(Table(name, tokens, width, tensor.size, name == head, weight_bits, code_bits))
    return found


def bytes_saved(tables: Sequence[Table]) -> int:
    return sum(table.stored_size - table.size for table in tables if table.gains and table.mean_depth >= 1)
