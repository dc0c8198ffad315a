"""The model before its first step. A trained one keeps its body, and what the new arm changes is fitted to it."""

import math
from typing import Any

import numpy as np
import torch
from accelerate.utils import broadcast_object_list

from ..checkpoint.model import EMBEDDING, HEAD, Checkpoint
from ..checkpoint.table import CodeTable
from ..corpus.rows import Rows
from ..formats import prior as prior_format
from ..formats.types import Array
from ..freezing.frozen import with_fitted_codes
from ..freezing.plan import SAMPLE_TOKENS
from ..freezing.texts import ROW_TOKENS, as_prompts
from ..pytorch.model import LanguageModel, fill_weights
from .plan import Plan
from .ternary_start import fit_ternary_body, fit_ternary_scales

_ROWS_AT_A_TIME = 8192
_BODY_TOKENS, _HEAD_TOKENS = 4096, 1024  # that each is fitted on
_SHARPNESS = np.linspace(0, 1.5, 16)  # the factors tried on the fitted logits


def starting_model(plan: Plan, state: dict[str, Any] | None) -> tuple[LanguageModel, CodeTable | None]:
    """With a saved state, which is about to replace every weight, nothing is fitted."""
    source, table = plan.source, plan.table
    if source and plan.bits_to_fit and state:
        table = CodeTable(state["codes"].numpy(), donor=source.provenance.name, is_fitted=True)
    elif source and plan.bits_to_fit:
        source = with_fitted_codes(source, _sample(plan, SAMPLE_TOKENS, 0), plan.bits_to_fit, plan.seed)
        (table,) = broadcast_object_list([source.table])  # processes may round differently; the weights follow
    unigram = prior_format.from_counts(plan.counts)
    torch.manual_seed(plan.seed)
    prior = source.prior if source and source.table else unigram
    model = LanguageModel(plan.design, plan.config, len(plan.counts), table, prior)
    if source and not state:
        _start_from(source, model, plan, torch.from_numpy(unigram))
    return model, table


def _sample(plan: Plan, tokens: int, shift: float) -> Array:
    """Spread over the corpus, and the same in every process. Another `shift` gives other rows."""
    rows = Rows(plan.training.streams, min(plan.context, ROW_TOKENS))
    places = (np.arange(count := min(len(rows), -(-tokens // rows.context))) + shift) * len(rows) / count
    return as_prompts(rows.take(places.astype(int)), plan.vocabulary)


@torch.no_grad()
def _start_from(source: Checkpoint, model: LanguageModel, plan: Plan, unigram: torch.Tensor) -> None:
    fill_weights(model, source)
    if model.design.has_codes and not source.design.has_codes:
        _fit_maps(model, source, plan.counts)
    elif not (model.design.is_ternary and source.design != model.design):
        return
    if model.design.is_ternary and source.design.is_ternary:
        fit_ternary_scales(model, source.design.input_norm, torch.from_numpy(_sample(plan, _HEAD_TOKENS, 0)))
    elif model.design.is_ternary:
        fit_ternary_body(model, torch.from_numpy(_sample(plan, _BODY_TOKENS, 0)))
    _temper(model, unigram, torch.from_numpy(_sample(plan, _HEAD_TOKENS, 0.4)))


def _fit_maps(model: LanguageModel, source: Checkpoint, counts: Array) -> None:
    """For codes that were given. Frequent tokens must fit best, yet the corpus is too small to speak for the rest."""
    weights = torch.from_numpy(counts / counts.sum() + 0.1 / len(counts))
    model.input_map.weight.copy_(_fit(model.codes, source, EMBEDDING, weights, centred=False).T * model.input_scale)
    fitted = _fit(model.codes, source, HEAD if HEAD in source.weights else EMBEDDING, weights, centred=True)
    model.output_map.weight.copy_(fitted * math.sqrt(len(fitted)))


def _fit(codes: torch.Tensor, source: Checkpoint, name: str, weights: torch.Tensor, centred: bool) -> torch.Tensor:
    """The matrix that takes codes closest to that tensor's rows. With `centred`, all rows may be off by the same."""
    rows, gram, cross = source.weights[name], torch.zeros(()), torch.zeros(())
    for start in range(0, len(codes), _ROWS_AT_A_TIME):
        some = codes[start : start + _ROWS_AT_A_TIME]
        inputs = torch.nn.functional.pad(some, (0, 1), value=float(centred))
        weighted = (inputs * weights[start : start + len(some), None].float()).T
        gram = gram + (weighted @ inputs).double()
        cross = cross + (weighted @ torch.tensor(rows.rows(start, start + len(some)), dtype=torch.float32)).double()
    return torch.linalg.solve(gram + 1e-4 * torch.eye(len(gram)), cross)[:-1].float()


def _temper(model: LanguageModel, unigram: torch.Tensor, sample: torch.Tensor) -> None:
    """Token counts give what the mean hidden state would, and a fit that is rough should be trusted less."""
    states, targets = model.hidden(sample[:, :-1]).flatten(0, 1), sample[:, 1:].flatten()
    mean = torch.nn.functional.normalize(states.mean(0), dim=0)
    model.output_map.weight -= torch.outer(model.output_map.weight @ mean, mean)
    model.prior.copy_(unigram)
    losses = torch.zeros(len(_SHARPNESS))
    for some, wanted in zip(states.split(64), targets.split(64), strict=True):
        own = model.logits(some) - model.prior
        losses += torch.stack([torch.nn.functional.cross_entropy(own * s + model.prior, wanted) for s in _SHARPNESS])
    model.output_map.weight *= max(float(_SHARPNESS[losses.argmin()]), 0.01)
