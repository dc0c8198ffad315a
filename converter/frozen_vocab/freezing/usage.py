"""Measures how a model uses its vocabulary, which tells where an error in it costs most."""

from dataclasses import dataclass

import torch

from ..progress import progress
from ..pytorch.loss import floored_exp, rows_at_a_time
from ..pytorch.model import LanguageModel

_TOKENS_AT_A_TIME = 512
_GRADIENT_TOKENS = 2048


@dataclass(frozen=True)
class Usage:
    frequencies: torch.Tensor  # of each token: how often it is predicted or read
    hidden_states: torch.Tensor  # that the head multiplied
    gradients: torch.Tensor  # of the loss, at some tokens' rows of the embedding


def measure_usage(model: LanguageModel, rows: torch.Tensor) -> Usage:
    """`model` has a learned vocabulary. A row's first position is unlike the others, and is left out."""
    tokens = model.embed_tokens.num_embeddings
    predicted, states, gradients = torch.zeros(tokens, device=rows.device), [], list[torch.Tensor]()
    batches = rows.split(max(1, _TOKENS_AT_A_TIME // rows.shape[1]))
    with_gradients = max(1, len(batches) * _GRADIENT_TOKENS // rows.numel())
    for number, batch in enumerate(progress(batches, "Measuring", unit="batch")):
        # Spread over the batches, since those differ in how their texts open.
        needs_gradient = number * with_gradients % len(batches) < with_gradients
        embedded = model.embed_tokens(batch[:, :-1]).detach().requires_grad_(needs_gradient)
        hidden = model.hidden_from(embedded * model.input_scale).flatten(0, 1)
        at_hidden, step = [], rows_at_a_time(tokens, rows.device)
        for some, targets in zip(hidden.detach().split(step), batch[:, 1:].flatten().split(step), strict=True):
            probabilities = floored_exp(model.logits(some).log_softmax(-1))
            predicted += probabilities.sum(0)
            if needs_gradient:
                at_hidden.append(probabilities @ model.head_rows - model.head_rows[targets])
        if needs_gradient:
            (found,) = torch.autograd.grad(hidden, embedded, torch.cat(at_hidden))
            gradients.append(found[:, 1:].flatten(0, 1))
        states.append(hidden.detach().unflatten(0, (len(batch), -1))[:, 1:].flatten(0, 1))
    read = torch.bincount(rows.flatten(), minlength=tokens)
    frequencies = torch.maximum(predicted, (read - 1).float())  # a template's tokens are read, yet never predicted
    return Usage((frequencies / frequencies.sum()).cpu(), torch.cat(states).cpu(), torch.cat(gradients).cpu())
