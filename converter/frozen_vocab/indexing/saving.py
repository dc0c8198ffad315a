"""What an index saves. Decoding waits on memory, and a count of bytes cannot be inflated by a busy machine."""

from collections.abc import Sequence

from ..formats.gguf_file import GgufFile
from ..formats.index_file import code_bits, usual_fewest_rows
from ..formats.limits import MAX_INDEXED_WIDTH
from ..formats.shards import bytes_per_token, head_of

_TABLE_BYTES = 8  # a token's prior, scale and spread


def saved_share(shards: Sequence[GgufFile], index_size: int, computed_rows: int) -> float:
    """Of the bytes that a token reads."""
    head = head_of(shards)
    assert head
    return (head.size - index_size - computed_rows * head.size / head.shape[0]) / bytes_per_token(shards)


def expected_saving(shards: Sequence[GgufFile]) -> float | None:
    """That share, from the header alone. None where a model cannot have an index."""
    head, is_causal = head_of(shards), shards[0].metadata.get(f"{shards[0].architecture}.attention.causal", True)
    if head is None or len(head.shape) != 2 or not head.size or head.shape[1] > MAX_INDEXED_WIDTH or not is_causal:
        return None
    tokens, width = head.shape
    bits, rows = code_bits(width), usual_fewest_rows(tokens)
    size = tokens * (bits // 8 + _TABLE_BYTES) + 2 * bits * width
    # The runtime ignores an index that would lose at four times its fewest rows.
    return saved_share(shards, size, 2 * rows) if saved_share(shards, size, 4 * rows) > 0 else 0.0
