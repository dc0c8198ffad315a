"""Turns an ordinary checkpoint into one with fitted codes."""

from dataclasses import replace

import torch

from ..checkpoint.model import EMBEDDING, HEAD, INPUT_MAP, OUTPUT_MAP, Checkpoint
from ..checkpoint.table import CodeTable
from ..checkpoint.tensor import Tensor
from ..errors import FrozenVocabError
from ..formats.limits import MAX_BITS, MAX_INDEXED_WIDTH, check_bits, check_limit
from ..formats.types import Array
from ..indexing.fit import MOST_BITS_AN_AXIS
from ..pytorch.model import load_model
from .fit import fit_codes
from .usage import measure_usage


def check_donor(donor: Checkpoint, bits: int | None, source: object) -> int:
    """Returns the bits to use."""
    if donor.design.has_codes:
        raise FrozenVocabError(f"{source} is {donor.design}: its vocabulary is frozen already.")
    check_limit(source, "the width", donor.config.width, MAX_INDEXED_WIDTH)
    most = min(MAX_BITS, MOST_BITS_AN_AXIS * donor.config.width)
    check_bits("--bits", bits := most if bits is None else bits)
    return min(bits, most)


def with_fitted_codes(donor: Checkpoint, rows: Array, bits: int, seed: int) -> Checkpoint:
    """`rows` are texts as tokens. The body stays as it is."""
    device = torch.accelerator.current_accelerator(check_available=True)
    model = load_model(donor).to(device)
    usage = measure_usage(model, torch.from_numpy(rows).to(device))
    if not (usage.hidden_states.isfinite().all() and usage.gradients.isfinite().all()):
        raise FrozenVocabError("The model's activations are not finite, so no codes can be fitted to it.")
    embedding, input_scale = model.embed_tokens.weight.cpu(), model.input_scale
    head = model.head_rows.cpu() if HEAD in donor.weights else embedding
    del model
    fitted = fit_codes(embedding, head, usage, bits, seed)

    maps = {INPUT_MAP: fitted.input_map * input_scale, OUTPUT_MAP: fitted.output_map * bits**0.5}
    body = {name: tensor for name, tensor in donor.weights.items() if name not in (EMBEDDING, HEAD)}
    return replace(
        donor,
        design=replace(donor.design, vocabulary="codes"),
        weights=body | {name: Tensor.of(values.numpy(), name) for name, values in maps.items()},
        table=CodeTable(fitted.packed, donor=donor.provenance.name, is_fitted=True),
        prior=fitted.prior.numpy(),
    )
