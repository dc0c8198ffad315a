"""Checkpoint to GGUF."""

from pathlib import Path

import numpy as np
from gguf import GGUFWriter, LlamaFileType

from ..checkpoint.load import Checkpoint, Hints, StrPath, load_checkpoint
from ..errors import FrozenVocabError
from ..files import check_output, replacing
from ..formats import prior as prior_format
from ..formats.floats import FLOAT_TYPES
from ..formats.types import ALIGNMENT, ARCHITECTURE, FORMAT_VERSION, TERNARY_TYPES
from ..inspection import ModelInfo, inspect
from ..progress import progress
from . import metadata
from .tensors import Planned, plan_table, plan_weights

_FILE_TYPES = {
    "f32": LlamaFileType.ALL_F32,
    "f16": LlamaFileType.MOSTLY_F16,
    "bf16": LlamaFileType.MOSTLY_BF16,
    "q8_0": LlamaFileType.MOSTLY_Q8_0,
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
) -> ModelInfo:
    """Converts a checkpoint to a GGUF and describes the result. The arguments are `fv-convert`'s."""
    for name, value, choices in (("outtype", outtype, FLOAT_TYPES), ("ternary", ternary, TERNARY_TYPES)):
        if value not in choices:
            raise FrozenVocabError(f"{name} must be one of {', '.join(choices)}, not {value!r}.")
    path = Path(output)
    check_output(path, force, [Path(source)])
    write_gguf(load_checkpoint(source, Hints(arm, config, tokenizer, codes, prior)), path, outtype, ternary)
    return inspect(path)


def write_gguf(checkpoint: Checkpoint, path: Path, outtype: str = "q8_0", ternary: str = "2bit") -> None:
    config, arm = checkpoint.config, checkpoint.arm
    vocabulary = checkpoint.read_vocabulary()
    check_output(path, True, checkpoint.inputs)
    with replacing(path) as temporary:
        writer = GGUFWriter(temporary, config.family if arm == "A" else ARCHITECTURE)
        metadata.add_general(
            writer, checkpoint.provenance, TERNARY_TYPES[ternary] if arm == "C" else _FILE_TYPES[outtype]
        )
        metadata.add_body(writer, config, checkpoint.vocabulary_size)
        scales = {name: checkpoint.weights[name].ternary_scale() for name in config.matrix_names() if arm == "C"}
        plan = [] if arm == "A" else _add_frozen(writer, checkpoint, list(scales.values()))
        plan += plan_weights(checkpoint, FLOAT_TYPES[outtype], TERNARY_TYPES[ternary], scales)
        metadata.add_vocabulary(writer, vocabulary)
        _write(writer, temporary, plan)


def _add_frozen(writer: GGUFWriter, checkpoint: Checkpoint, scales: list[float]) -> list[Planned]:
    assert checkpoint.table is not None and checkpoint.prior is not None
    prior = prior_format.encode(checkpoint.prior)
    writer.add_uint32(f"{ARCHITECTURE}.format_version", FORMAT_VERSION)
    writer.add_string(f"{ARCHITECTURE}.arm", checkpoint.arm)
    writer.add_uint32(f"{ARCHITECTURE}.code_bits", checkpoint.table.bits)
    writer.add_float32(f"{ARCHITECTURE}.prior_step", prior.step)
    writer.add_float32(f"{ARCHITECTURE}.prior_offset", prior.offset)
    writer.add_attention_scale(checkpoint.config.query_scalar**-0.5)
    if scales:
        writer.add_array(f"{ARCHITECTURE}.ternary_scales", scales)
    return plan_table(checkpoint.table.packed, prior.values)


def _write(writer: GGUFWriter, path: Path, plan: list[Planned]) -> None:
    for tensor in plan:
        # Any dtype but uint8 makes the writer take the shape and type id as they are.
        writer.add_tensor_info(tensor.name, tensor.shape, np.dtype(np.int8), tensor.size, tensor.type)  # type: ignore[arg-type]
    try:
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
    finally:
        writer.close()
    total = sum(tensor.size for tensor in plan)
    with path.open("ab") as file, progress(None, "Writing", total=total, unit="B", unit_scale=True) as bar:
        file.write(bytes(-file.tell() % ALIGNMENT))
        for tensor in plan:
            written = sum(file.write(np.ascontiguousarray(chunk).data) for chunk in tensor.data())
            assert written == tensor.size, tensor.name
            file.write(bytes(-written % ALIGNMENT))
            bar.update(written)
