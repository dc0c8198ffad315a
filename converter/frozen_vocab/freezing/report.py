"""What freezing reports."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Verdict:
    vocabulary: str  # its type
    size: int  # of the file, in bytes
    mean_kl: float  # in nats, from the original
    same_top_token: float  # a share of the positions
    speed: float  # of generation, over the original's with no index


@dataclass(frozen=True)
class FreezeReport:
    path: str
    bits: int  # of a code
    positions: int  # of fresh text, on which the next two were measured
    mean_kl: float  # in nats, from the donor
    same_top_token: float  # a share of those positions
    size: int  # in bytes; for a folder, as a GGUF at Q8_0
    donor_size: int

    # For a GGUF:
    weight_bits: float | None = None
    speed: float | None = None  # of generation, over the donor's with no index
    plain: Verdict | None = None  # the donor with its vocabulary rounded to about the same size
