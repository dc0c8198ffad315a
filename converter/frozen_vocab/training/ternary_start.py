"""Fits a ternary body to the activations of the body that it replaces, before any training."""

import contextlib
import types
from collections.abc import Callable, Iterator

import torch
from torch.nn.functional import linear, rms_norm

from ..freezing.search import feedback_of, round_with_feedback
from ..progress import progress
from ..pytorch.model import LanguageModel, TernaryLinear

_DAMPING = 0.05  # of the inputs' mean energy
_LEVEL = 1.3  # the scale, in standard deviations of the weights

Fit = Callable[[TernaryLinear, torch.Tensor], torch.Tensor]


def fit_ternary_body(model: LanguageModel, sample: torch.Tensor) -> None:
    """`model` holds the float weights. The sample runs twice in one batch: through those, and through the new ones.

    So each matrix is fitted to what it will really be given, and makes up for the errors before it.
    """

    def fit(layer: TernaryLinear, both: torch.Tensor) -> torch.Tensor:
        old_inputs, new_inputs = both.chunk(2)
        wanted, inputs = linear(old_inputs, layer.weight), rms_norm(new_inputs, both.shape[-1:], eps=1e-6)
        usual_size = old_inputs.square().mean(-1).sqrt().median()
        best, hessian = _regress(inputs, wanted, layer.weight * usual_size)
        signs = _ternary_signs(best, hessian)
        overlap = signs @ hessian
        scale = ((overlap * best).sum() / (overlap * signs).sum()).nan_to_num(1).clamp(min=1e-5)
        layer.weight.copy_(signs * scale / signs.abs().mean().clamp(min=1e-6))  # floats that round to these
        return torch.cat([wanted, linear(inputs, signs * scale)])

    with _replacing_matmuls(model, fit):
        old, new = model.hidden(sample[:, :-1].repeat(2, 1)).chunk(2)
    model.output_map.weight.copy_(model.output_map.weight @ _regress(new, old, torch.eye(old.shape[-1]))[0])


def fit_ternary_scales(model: LanguageModel, had_input_norm: bool, sample: torch.Tensor) -> None:
    """For a body that was ternary already. The new norm rescales each input, so each matrix is scaled to undo that."""

    def fit(layer: TernaryLinear, inputs: torch.Tensor) -> torch.Tensor:
        wanted, found = (TernaryLinear(layer.weight, norm)(inputs) for norm in (had_input_norm, layer.input_norm))
        # Medians, since a few tokens have huge activations.
        layer.weight *= ((found * wanted).sum(-1) / found.square().sum(-1)).nanmedian().nan_to_num(1).clamp(min=1e-3)
        return wanted

    with _replacing_matmuls(model, fit):
        model.hidden(sample[:, :-1])


@contextlib.contextmanager
def _replacing_matmuls(model: LanguageModel, fit: Fit) -> Iterator[None]:
    layers = [layer for layer in model.modules() if isinstance(layer, TernaryLinear)]
    with progress(None, "Rounding", total=len(layers), unit="matrix") as bar:

        def forward(layer: TernaryLinear, inputs: torch.Tensor) -> torch.Tensor:
            bar.update()
            return fit(layer, inputs)

        for layer in layers:
            vars(layer)["forward"] = types.MethodType(forward, layer)
        yield
    for layer in layers:
        del vars(layer)["forward"]


def _regress(inputs: torch.Tensor, wanted: torch.Tensor, guess: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The best float matrix, drawn towards `guess`; and the cost of straying from it."""
    inputs, wanted = inputs.flatten(0, -2), wanted.flatten(0, -2)
    energy = wanted.square().sum(1, keepdim=True).clamp(min=1e-30)
    weighted = inputs * (4 * energy.median() / energy).clamp(max=1)  # a few tokens have huge activations
    hessian = weighted.T @ inputs
    damping = _DAMPING * hessian.diagonal().mean() + 1e-12
    hessian.diagonal().add_(damping)
    return torch.linalg.solve(hessian, weighted.T @ wanted + damping * guess.T).T, hessian


def _ternary_signs(weights: torch.Tensor, hessian: torch.Tensor) -> torch.Tensor:
    """The busiest columns are rounded first."""
    order = hessian.diagonal().argsort(descending=True, stable=True)
    feedback = feedback_of(torch.linalg.inv(hessian[order][:, order].double()))
    columns = (weights / (_LEVEL * weights.square().mean().sqrt().clamp(min=1e-30))).T[order].contiguous()
    return round_with_feedback(columns, feedback, lambda values: values.round().clamp(-1, 1))[order.argsort()].T
