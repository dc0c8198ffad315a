"""The code table and the prior, from a checkpoint or from files of their own."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import FrozenVocabError, listed
from ..formats import prior as prior_format
from ..formats.limits import MAX_VOCABULARY, check_bits, check_limit
from ..formats.types import Array
from ..location import Location
from .readers import open_contents
from .tensor import Tensor

_RELEASE_DEPTH = 3  # final/armC/model.safetensors is this far below the release's root


@dataclass(frozen=True)
class CodeTable:
    packed: Array  # uint8 [tokens, bits / 8], highest bit first, 1 for +1
    mean: Array | None = None  # the donor's mean row
    axes: Array | None = None  # [donor width, bits]
    donor: str | None = None  # its name
    is_fitted: bool = False  # chosen for this model's maps, where others are the signs of a projection

    @property
    def bits(self) -> int:
        return self.packed.shape[1] * 8

    def save(self, path: Path) -> None:
        assert self.mean is not None and self.axes is not None
        with path.open("wb") as file:
            named: dict[str, Any] = {"donor": np.array(self.donor)} if self.donor else {}
            np.savez(file, bits=self.packed, mu=self.mean, W=self.axes, **named)

    def check_projection(self, mean: Array | None, axes: Array | None, where: object) -> "CodeTable":
        """Returns the table with the checkpoint's mean and axes, having checked that they are the table's own."""
        for ours, theirs in ((self.mean, mean), (self.axes, axes)):
            if ours is not None and theirs is not None and not _agree(ours, theirs):
                raise FrozenVocabError(
                    f"The mu and W in {where} differ from the checkpoint's, so that table is from another run. "
                    "Pass the table that the model was trained with as --codes."
                )
        return self if mean is None or axes is None else replace(self, mean=mean, axes=axes)


def _agree(first: Array, second: Array) -> bool:
    # A checkpoint saved in bfloat16 has rounded them.
    return first.shape == second.shape and np.allclose(first, second, rtol=2**-7, atol=1e-6)


def pack_table(table: Tensor, bits: int) -> Array:
    """Takes signs as floats or integers, booleans, or packed bytes."""
    is_packed = table.dtype == "uint8" and table.shape[1:] == (bits // 8,)
    if not is_packed and (
        table.shape[1:] != (bits,) or not table.dtype.startswith(("bool", "bf", "float", "int", "u"))
    ):
        raise FrozenVocabError(
            f"{table} is {table.dtype} {list(table.shape)}, but the model needs codes of {bits} bits. "
            "Use the table that the model was trained with."
        )
    if not table.shape[0]:
        raise FrozenVocabError(f"{table} has no rows.")
    check_limit(table, "the vocabulary", table.shape[0], MAX_VOCABULARY)
    parts = []
    for chunk in table.raw_chunks():
        if not is_packed and table.dtype != "bool" and not (np.abs(chunk) == 1).all():
            raise FrozenVocabError(
                f"{table} is not all +1 or -1 (it holds {chunk[np.abs(chunk) != 1][0]}). "
                "Save the codes as signs, booleans or packed bytes."
            )
        parts.append(chunk if is_packed else np.packbits(chunk > 0, axis=1))
    return np.concatenate(parts)


def read_table(file: Location, bits: int | None = None) -> CodeTable:
    """Tells the arrays apart by shape and type, since their names in the release are not known."""
    contents = open_contents(file)
    tensors = list(contents.tensors.values())
    lengths = {t.shape[0] for t in tensors if len(t.shape) == 1 and t.is_float}
    matrices = [t for t in tensors if len(t.shape) == 2]
    axes = [t for t in matrices if t.is_float and t.shape[0] in lengths and (np.abs(t.rows(0, 1)) < 1).any()]
    tables = [t for t in matrices if t not in axes] or matrices
    if len(tables) != 1:
        raise FrozenVocabError(
            f"{file} must hold one code table, and holds {listed([t.name for t in tables]) or 'no matrix'}."
        )
    if bits is None:
        bits = tables[0].shape[1] * (8 if tables[0].dtype == "uint8" else 1)
        check_bits(file, bits)
    packed = pack_table(tables[0], bits)
    if len(axes) != 1 or axes == tables:
        return CodeTable(packed, donor=contents.donor)
    mean = next(t for t in tensors if t.is_float and t.shape == axes[0].shape[:1])
    return CodeTable(packed, mean.array(), axes[0].array(), contents.donor)


def release_files(folder: Location, suffixes: tuple[str, ...]) -> list[Location]:
    """The files in the nearest `tables` folder at or above `folder`."""
    for _ in range(_RELEASE_DEPTH):
        if names := [name for name in (folder / "tables").file_names() if name.endswith(suffixes)]:
            return [folder / "tables" / name for name in names]
        folder = folder.parent
    return []


def find_release_table(folder: Location, bits: int, mean: Array | None, axes: Array | None) -> Location | None:
    fitting, problems = [], []
    for file in release_files(folder, (".npz",)):
        try:
            read_table(file, bits).check_projection(mean, axes, file)
            fitting.append(file)
        except FrozenVocabError as problem:
            problems.append(str(problem))
    if len(fitting) > 1:
        raise FrozenVocabError(f"Several tables fit ({listed(list(map(str, fitting)))}). Choose one with --codes.")
    if problems and not fitting:
        raise FrozenVocabError("\n".join(problems))
    return fitting[0] if fitting else None


def _vectors(files: Iterable[Location], tokens: int | None) -> list[Array]:
    tensors = (tensor for file in files for tensor in open_contents(file).tensors.values())
    fitting = (t for t in tensors if len(t.shape) == 1 and tokens in (None, t.shape[0]))
    return [t.array() if t.is_float else t.rows(0, t.shape[0]) for t in fitting]


def _are_counts(values: Array) -> bool:
    return values.dtype.kind in "iuf" and bool((values >= 0).all() and (values % 1 == 0).all() and values.any())


def read_prior(files: list[Location], tokens: int) -> Array:
    """Takes log-probabilities where there are some, else token counts."""
    vectors = _vectors(files, tokens)
    found = [v for v in vectors if v.dtype.kind == "f" and not _are_counts(v)] or [
        prior_format.from_counts(v) for v in vectors if _are_counts(v)
    ]
    if len(found) != 1:
        raise FrozenVocabError(
            f"{listed(list(map(str, files)))} must hold one prior (or token counts) of {tokens:,} values; "
            f"found {len(found)}. Name the right file with --prior."
        )
    return found[0]


def read_counts(file: Location, tokens: int | None = None) -> Array:
    found = [v for v in _vectors([file], tokens) if _are_counts(v)]
    if len(found) != 1:
        raise FrozenVocabError(f"{file} must hold one array with a count for each token; found {len(found)}.")
    return found[0].astype(np.int64)
