"""Cross-entropy that never holds a batch's logits: at the paper's size they would take 275 GB."""

from typing import Any

import torch

_CPU_LOGITS = 1 << 22  # at a time; about what a last-level cache holds
_ACCELERATOR_LOGITS = 1 << 28
_FEWEST_ROWS = 64  # fewer would spend their time reading the vocabulary


def rows_at_a_time(vocabulary: int, device: torch.device) -> int:
    return max(_FEWEST_ROWS, (_CPU_LOGITS if device.type == "cpu" else _ACCELERATOR_LOGITS) // vocabulary)


def summed_cross_entropy(
    queries: torch.Tensor, table: torch.Tensor, bias: torch.Tensor | None, targets: torch.Tensor
) -> torch.Tensor:
    """Of the logits `queries @ table.T + bias`."""
    return _ChunkedLoss.apply(queries, table, bias, targets, torch.is_grad_enabled())


class _ChunkedLoss(torch.autograd.Function):
    """Takes each chunk's gradients while its logits are at hand, which saves computing them twice."""

    @staticmethod
    def forward(
        context: Any,
        queries: torch.Tensor,
        table: torch.Tensor,
        bias: torch.Tensor | None,
        targets: torch.Tensor,
        training: bool,
    ) -> torch.Tensor:
        context.gradients = to_queries, to_table, to_bias = [
            torch.zeros_like(value) if training and value is not None and value.requires_grad else None
            for value in (queries, table, bias)
        ]
        total = torch.zeros((), device=queries.device)
        step = rows_at_a_time(len(table), queries.device)
        for start in range(0, len(queries), step):
            chunk, wanted = queries[start : start + step], targets[start : start + step, None]
            log_probabilities = torch.nn.functional.linear(chunk, table, bias).float().log_softmax(-1)
            chosen = log_probabilities.gather(1, wanted)
            total -= chosen.sum()
            if not training:
                continue
            # The floor keeps denormal numbers, which are very slow, out of the matmuls.
            errors = log_probabilities.clamp_(min=-50).exp_().scatter_(1, wanted, chosen.exp() - 1)
            if to_queries is not None:
                to_queries[start : start + step] = errors @ table
            if to_table is not None:
                to_table += errors.T @ chunk
            if to_bias is not None:
                to_bias += errors.sum(0)
        return total

    @staticmethod
    def backward(context: Any, scale: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        return *(None if gradient is None else gradient * scale for gradient in context.gradients), None, None
