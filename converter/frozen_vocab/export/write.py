"""Checkpoint to GGUF."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from gguf import GGUFWriter, LlamaFileType

from ..checkpoint.load import Hints, load_checkpoint
from ..checkpoint.model import Checkpoint
from ..errors import FrozenVocabError
from ..formats import prior as prior_format
from ..formats.frozen_types import TERNARY_TYPES
from ..formats.ggml_types import FLOAT_TYPES
from ..formats.types import StrPath
from ..inspection import ModelInfo, inspect
from ..outputs import check_output, replacing
from ..progress import progress
from . import metadata
from .architecture import choose_architecture
from .tensors import Planned, plan_rope, plan_table, plan_weights
from .tokenizer_keys import add_vocabulary

_FILE_TYPES = {
    "f32": LlamaFileType.ALL_F32,
    "f16": LlamaFileType.MOSTLY_F16,
    "bf16": LlamaFileType.MOSTLY_BF16,
    "q8_0": LlamaFileType.MOSTLY_Q8_0,
    "q4_0": LlamaFileType.MOSTLY_Q4_0,
}


def convert(
    source: StrPath,
    output: StrPath,
    *,
    arm: str | None = None,
    config: StrPath | None = None,
    tokenizer: StrPath | None = None,
    codes: StrPath | None = None,
    prior: StrPath | None = None,
    outtype: str = "q8_0",
    ternary: str = "2bit",
    force: bool = False,
    name: str | None = None,
    license: str | None = None,
) -> ModelInfo:
    """Converts a checkpoint to a GGUF and describes the result. The arguments are `fv-convert`'s."""
    for option, value, choices in (("outtype", outtype, FLOAT_TYPES), ("ternary", ternary, TERNARY_TYPES)):
        if value not in choices:
            raise FrozenVocabError(f"{option} must be one of {', '.join(choices)}, not {value!r}.")
    path = Path(output)
    check_output(path, force, [Path(source)])
    checkpoint = load_checkpoint(source, Hints(arm, config, tokenizer, codes, prior))
    known = checkpoint.provenance
    checkpoint.provenance = replace(known, name=name or known.name, license=license or known.license)
    write_gguf(checkpoint, path, outtype, ternary, force)
    return inspect(path)


def write_gguf(
    checkpoint: Checkpoint, path: Path, outtype: str = "q8_0", ternary: str = "2bit", force: bool = True
) -> None:
    config, design = checkpoint.config, checkpoint.design
    vocabulary = checkpoint.read_vocabulary()
    check_output(path, True, checkpoint.inputs)
    architecture = choose_architecture(checkpoint, vocabulary)
    is_stock = architecture == config.family.stock_architecture
    matrices = {name: checkpoint.ternary_matrix(name) for name in config.matrix_names() if design.is_ternary}
    prior = None if checkpoint.prior is None else prior_format.encode(checkpoint.prior)

    plan = plan_table(checkpoint.table.packed, prior.values) if checkpoint.table and prior else []
    plan += plan_weights(checkpoint, FLOAT_TYPES[outtype], TERNARY_TYPES[ternary], matrices, is_stock)
    plan += plan_rope(config, is_stock)
    with replacing(path, force) as temporary:
        writer = GGUFWriter(temporary, architecture)
        file_type = TERNARY_TYPES[ternary].id if design.is_ternary else _FILE_TYPES[outtype]
        metadata.add_general(writer, checkpoint.provenance, file_type)
        metadata.add_donor(writer, checkpoint)
        metadata.add_body(writer, config, checkpoint.vocabulary_size)
        if is_stock:
            metadata.add_stock_rope(writer, config)
        else:
            metadata.add_ours(writer, checkpoint, prior, [matrix.scale for matrix in matrices.values()])
        add_vocabulary(writer, vocabulary, is_stock)
        write_plan(writer, temporary, plan)


def write_plan(writer: GGUFWriter, path: Path, plan: list[Planned]) -> None:
    for tensor in plan:
        # Any dtype but uint8 makes the writer take the shape and type id as they are.
        writer.add_tensor_info(tensor.name, tensor.shape, np.dtype(np.int8), tensor.size, tensor.type.id)  # type: ignore[arg-type]
    try:
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
    finally:
        writer.close()
    total = sum(tensor.size for tensor in plan)
    with path.open("ab") as file, progress(None, "Writing", total=total, unit="B", unit_scale=True) as bar:
        file.write(bytes(-file.tell() % writer.data_alignment))
        for tensor in plan:
            written = sum(file.write(np.ascontiguousarray(chunk).data) for chunk in tensor.data())
            assert written == tensor.size, tensor.name
            file.write(bytes(-written % writer.data_alignment))
            bar.update(written)
