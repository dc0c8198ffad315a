"""Checkpoint to GGUF."""

from pathlib import Path

import numpy as np
from gguf import GGUFWriter, LlamaFileType

from ..checkpoint.model import Checkpoint
from ..formats import prior as prior_format
from ..formats.frozen_types import TERNARY_TYPES
from ..formats.ggml_types import FLOAT_TYPES
from ..outputs import check_output
from ..progress import progress
from . import metadata
from .architecture import suits_stock
from .tensors import Planned, plan_rope, plan_table, plan_weights
from .tokenizer_keys import add_vocabulary

_FILE_TYPES = {
    "f32": LlamaFileType.ALL_F32,
    "f16": LlamaFileType.MOSTLY_F16,
    "bf16": LlamaFileType.MOSTLY_BF16,
    "q8_0": LlamaFileType.MOSTLY_Q8_0,
    "q4_0": LlamaFileType.MOSTLY_Q4_0,
}


def write_gguf(
    checkpoint: Checkpoint, path: Path, outtype: str = "q8_0", ternary: str = "2bit", destination: Path | None = None
) -> None:
    """`destination` is where the file will go, which must be none of the checkpoint's own."""
    config, design = checkpoint.config, checkpoint.design
    vocabulary = checkpoint.read_vocabulary()
    check_output(destination or path, True, checkpoint.inputs)
    is_stock = suits_stock(checkpoint, vocabulary)
    matrices = {name: checkpoint.ternary_matrix(name) for name in config.matrix_names() if design.is_ternary}
    prior = None if checkpoint.prior is None else prior_format.encode(checkpoint.prior)

    plan = plan_table(checkpoint.table.packed, prior.values) if checkpoint.table and prior else []
    plan += plan_weights(checkpoint, FLOAT_TYPES[outtype], TERNARY_TYPES[ternary], matrices)
    plan += plan_rope(config, is_stock)
    writer = GGUFWriter(path, config.family.name)
    file_type = TERNARY_TYPES[ternary].id if design.is_ternary else _FILE_TYPES[outtype]
    metadata.add_general(writer, checkpoint.provenance, file_type)
    metadata.add_donor(writer, checkpoint)
    metadata.add_body(writer, config, checkpoint.vocabulary_size)
    if is_stock:
        metadata.add_stock_rope(writer, config)
    else:
        metadata.add_ours(writer, checkpoint, prior, [matrix.scale for matrix in matrices.values()])
    add_vocabulary(writer, vocabulary, is_stock)
    write_plan(writer, path, plan)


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
