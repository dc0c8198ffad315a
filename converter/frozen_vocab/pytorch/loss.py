"""Losses that never hold a batch's logits: at the paper's size they would take 275 GB."""

from collections.abc import Callable
from typing import Any

import torch

_CPU_LOGITS = 1 << 22  # at a time; about what a last-level cache holds
_ACCELERATOR_LOGITS = 1 << 28
_FEWEST_ROWS = 64  # fewer would spend their time reading the vocabulary

# From some rows' log-probabilities to their loss and, in training, its gradient at their logits.
_Loss = Callable[[slice, torch.Tensor, bool], tuple[torch.Tensor, torch.Tensor | None]]


def rows_at_a_time(vocabulary: int, device: torch.device) -> int:
    return max(_FEWEST_ROWS, (_CPU_LOGITS if device.type == "cpu" else _ACCELERATOR_LOGITS) // vocabulary)


def summed_cross_entropy(
    queries: torch.Tensor, table: torch.Tensor, bias: torch.Tensor | None, targets: torch.Tensor
) -> torch.Tensor:
    """Of the logits `queries @ table.T + bias`."""

    def loss(rows: slice, log_probabilities: torch.Tensor, training: bool) -> tuple[torch.Tensor, torch.Tensor | None]:
        chosen = log_probabilities.gather(1, wanted := targets[rows, None])
        return -chosen.sum(), floored_exp(log_probabilities).scatter_(1, wanted, chosen.exp() - 1) if training else None

    return _ChunkedLoss.apply(queries, table, bias, loss, torch.is_grad_enabled())


def summed_divergence(
    queries: torch.Tensor, table: torch.Tensor, bias: torch.Tensor | None, teacher: Callable[[slice], torch.Tensor]
) -> torch.Tensor:
    """The KL of those logits from the teacher's, which it gives for some of the rows."""

    def loss(rows: slice, log_probabilities: torch.Tensor, training: bool) -> tuple[torch.Tensor, torch.Tensor | None]:
        wanted = teacher(rows).float().log_softmax(-1)
        gaps, wanted = wanted - log_probabilities, floored_exp(wanted)
        return gaps.mul_(wanted).sum(), floored_exp(log_probabilities).sub_(wanted) if training else None

    return _ChunkedLoss.apply(queries, table, bias, loss, torch.is_grad_enabled())


def floored_exp(log_probabilities: torch.Tensor) -> torch.Tensor:
    """In place. The floor keeps denormal numbers, which are very slow, out of the matmuls."""
    return log_probabilities.clamp_(min=-50).exp_()


class _ChunkedLoss(torch.autograd.Function):
    """Takes each chunk's gradients while its logits are at hand, which saves computing them twice."""

    @staticmethod
    def forward(
        context: Any,
        queries: torch.Tensor,
        table: torch.Tensor,
        bias: torch.Tensor | None,
        loss: _Loss,
        training: bool,
    ) -> torch.Tensor:
        context.gradients = to_queries, to_table, to_bias = [
            torch.zeros_like(value) if training and value is not None and value.requires_grad else None
            for value in (queries, table, bias)
        ]
        total = torch.zeros((), device=queries.device)
        step = rows_at_a_time(len(table), queries.device)
        for start in range(0, len(queries), step):
            chunk = queries[rows := slice(start, start + step)]
            value, errors = loss(rows, torch.nn.functional.linear(chunk, table, bias).float().log_softmax(-1), training)
            total += value
            if errors is None:
                continue
            if to_queries is not None:
                to_queries[rows] = errors @ table
            if to_table is not None:
                to_table += errors.T @ chunk
            if to_bias is not None:
                to_bias += errors.sum(0)
        return total

    @staticmethod
    def backward(context: Any, scale: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        return *(None if gradient is None else gradient * scale for gradient in context.gradients), None, None
