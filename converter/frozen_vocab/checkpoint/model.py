"""A checkpoint once it is found and checked."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from ..design.config import BodyConfig
from ..design.design import Design
from ..formats.types import Array
from ..location import Location
from ..tokenizer.vocabulary import Vocabulary
from . import ternary
from .provenance import Provenance
from .table import CodeTable
from .tensor import Tensor

EMBEDDING, HEAD = "embed_tokens.weight", "lm_head.weight"
INPUT_MAP, OUTPUT_MAP = "input_map.weight", "output_map.weight"
SCALE_SUFFIX = "_scale"  # follows a matrix's name
# Ours to the release's.
RELEASE_NAMES = {
    INPUT_MAP: "inp.weight",
    OUTPUT_MAP: "out.weight",
    "codes": "table",
    "prior": "seal",
    "mean": "table_mu",
    "axes": "table_W",
}


@dataclass
class Checkpoint:
    design: Design
    config: BodyConfig
    weights: dict[str, Tensor]  # as saved, under transformers' names with no prefix; and the two maps
    read_vocabulary: Callable[[], Vocabulary]  # not every command needs it
    provenance: Provenance
    table: CodeTable | None = None
    prior: Array | None = None
    inputs: list[Path] = field(default_factory=list)
    folder: Location | None = None
    weight_files: list[Path] = field(default_factory=list)
    array_files: list[Path] = field(default_factory=list)  # a table or prior from outside the checkpoint

    @property
    def vocabulary_size(self) -> int:
        return len(self.table.packed) if self.table else self.weights[EMBEDDING].shape[0]

    def ternary_matrix(self, name: str) -> ternary.TernaryMatrix:
        weights, quantization = self.weights[name], self.config.quantization
        if quantization is None:
            return ternary.from_either(weights)
        if scale := self.weights.get(name + SCALE_SUFFIX):
            return ternary.from_scaled(weights, scale, quantization.divides_by_scale)
        return ternary.from_master(weights)
