"""Starts a model from a trained one: its body is kept, and whatever the new arm changes is fitted to it."""

import math

import numpy as np
import torch

from ..checkpoint.model import EMBEDDING, HEAD, Checkpoint
from ..formats.types import Array
from ..pytorch.model import LanguageModel, TernaryLinear, fill_weights

_ROWS_AT_A_TIME = 8192
_SHARPNESS = np.linspace(0, 1.5, 16)  # the factors tried on the fitted logits


@torch.no_grad()
def start_from(source: Checkpoint, model: LanguageModel, counts: Array, sample: torch.Tensor) -> None:
    """`sample` is a few rows of the training data."""
    fill_weights(model, source)
    needs_maps = model.design.has_codes and not source.design.has_codes
    # Frequent tokens must fit best, yet the corpus is too small to speak for the rest.
    weights = torch.from_numpy(counts / counts.sum() + 0.1 / len(counts))
    if needs_maps:
        model.input_map.weight.copy_(_fit(model.codes, source, EMBEDDING, weights, centred=False).T * model.input_scale)
    if model.design.is_ternary and source.design != model.design:
        _fit_ternary_scales(model, source, sample)
    if needs_maps:
        fitted = _fit(model.codes, source, HEAD if HEAD in source.weights else EMBEDDING, weights, centred=True)
        _set_output_map(model, fitted * math.sqrt(len(fitted)), sample)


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


def _set_output_map(model: LanguageModel, fitted: torch.Tensor, sample: torch.Tensor) -> None:
    """The prior already gives what the mean state would, and a fit that is rough should be trusted less."""
    states, targets = model.hidden(sample[:, :-1]).flatten(0, 1), sample[:, 1:].flatten()
    mean = torch.nn.functional.normalize(states.mean(0), dim=0)
    model.output_map.weight.copy_(fitted - torch.outer(fitted @ mean, mean))
    losses = torch.zeros(len(_SHARPNESS))
    for some, wanted in zip(states.split(64), targets.split(64), strict=True):
        own = model.logits(some) - model.prior
        losses += torch.stack([torch.nn.functional.cross_entropy(own * s + model.prior, wanted) for s in _SHARPNESS])
    model.output_map.weight *= max(float(_SHARPNESS[losses.argmin()]), 0.01)


def _fit_ternary_scales(model: LanguageModel, source: Checkpoint, sample: torch.Tensor) -> None:
    """Rounding shrinks a matrix and the new norm rescales its input, so each is scaled to give what it gave before."""

    def fit(layer: TernaryLinear, inputs: tuple[torch.Tensor], found: torch.Tensor) -> torch.Tensor:
        if source.design.is_ternary:
            wanted = TernaryLinear(layer.weight, source.design.input_norm)(inputs[0])
        else:
            wanted = torch.nn.functional.linear(inputs[0], layer.weight)
        # Medians, since a few tokens have huge activations.
        layer.weight *= ((found * wanted).sum(-1) / found.square().sum(-1)).nanmedian().nan_to_num(1).clamp(min=1e-3)
        return wanted

    hooks = [layer.register_forward_hook(fit) for layer in model.modules() if isinstance(layer, TernaryLinear)]
    model.hidden(sample[:, :-1])
    for hook in hooks:
        hook.remove()
