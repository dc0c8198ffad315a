"""A GGUF's keys, but for the tokenizer's."""

import re

from gguf import GGML_QUANT_VERSION, GGUFWriter, RopeScalingType

from ..checkpoint.model import Checkpoint
from ..checkpoint.provenance import Provenance
from ..design.config import BodyConfig
from ..formats.prior import StoredPrior
from ..formats.types import ALIGNMENT, FORMAT_VERSION, PREFIX

# llama.cpp changes a tokenizer, or fails to load it, when the model's name holds one of these.
_NAMES_THAT_ACT = re.compile("(phi)-?(?=3)|(modern)-(?=bert)", re.IGNORECASE)


def _as_utf8(text: str) -> str:
    """A file name or an argument may hold bytes that are not."""
    return text.encode(errors="replace").decode()


def add_general(writer: GGUFWriter, provenance: Provenance, file_type: int) -> None:
    writer.add_type("model")
    writer.add_name(_NAMES_THAT_ACT.sub(lambda found: f"{found[1] or found[2]}_", _as_utf8(provenance.name)))
    if provenance.license:
        writer.add_license(_as_utf8(provenance.license))
    if provenance.url:
        writer.add_source_repo_url(provenance.url)
    writer.add_file_type(file_type)
    writer.add_quantization_version(GGML_QUANT_VERSION)


def add_donor(writer: GGUFWriter, checkpoint: Checkpoint) -> None:
    """The model whose embedding the codes came from, and whose terms they may be under."""
    if checkpoint.table and checkpoint.table.donor:
        writer.add_base_model_count(1)
        writer.add_base_model_name(0, checkpoint.table.donor)


def add_body(writer: GGUFWriter, config: BodyConfig, vocabulary_size: int) -> None:
    writer.add_vocab_size(vocabulary_size)
    writer.add_context_length(max(config.context, 2))  # the tools warm up on two tokens, and abort with less
    writer.add_embedding_length(config.width)
    writer.add_block_count(config.layers)
    writer.add_feed_forward_length(config.feed_forward)
    writer.add_head_count(config.heads)
    writer.add_head_count_kv(config.kv_heads)
    writer.add_key_length(config.head_size)
    writer.add_value_length(config.head_size)
    writer.add_rope_dimension_count(config.head_size)
    writer.add_layer_norm_rms_eps(config.norm_eps)
    writer.add_rope_freq_base(config.rope_base)
    if any(config.windowed):
        writer.add_sliding_window(config.window)
        writer.add_sliding_window_pattern(list(config.windowed))
        writer.add_rope_freq_base_swa(config.local_rope_base)


def add_stock_rope(writer: GGUFWriter, config: BodyConfig) -> None:
    """Any other scaling is a tensor."""
    if config.rope_scaling and config.rope_scaling.rope_type == "linear":
        writer.add_rope_scaling_type(RopeScalingType.LINEAR)
        writer.add_rope_scaling_factor(config.rope_scaling.factor)


def add_ours(writer: GGUFWriter, checkpoint: Checkpoint, prior: StoredPrior | None, scales: list[float]) -> None:
    config = checkpoint.config
    writer.add_custom_alignment(ALIGNMENT)  # an ordinary file keeps the default, the only one that stock's tools write
    writer.add_uint32(f"{PREFIX}.format_version", FORMAT_VERSION)
    if config.family.gguf_activation:
        writer.add_string(f"{writer.arch}.hidden_activation", config.family.gguf_activation)
    if checkpoint.table and prior:
        writer.add_uint32(f"{PREFIX}.code_bits", checkpoint.table.bits)
        writer.add_float32(f"{PREFIX}.prior_step", prior.step)
        writer.add_float32(f"{PREFIX}.prior_offset", prior.offset)
    if checkpoint.table and config.family.scales_embedding:
        writer.add_float32(f"{PREFIX}.embedding_scale", config.width**-0.5)  # which undoes the graph's own
    if scales:
        writer.add_bool(f"{PREFIX}.ternary_input_norm", checkpoint.design.input_norm)
        writer.add_array(f"{PREFIX}.ternary_scales", scales)
