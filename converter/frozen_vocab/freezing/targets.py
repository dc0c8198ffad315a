"""Each token's rows, in coordinates where distance measures the harm that an error does."""

import torch

from .usage import Usage

TOKENS_AT_A_TIME = 4096
# Both are multiples of the median axis's variance.
_EVENING = 2.0
_EMPTY_AXIS = 0.05


def token_ranges(n_tokens: int) -> list[slice]:
    return [slice(start, start + TOKENS_AT_A_TIME) for start in range(0, n_tokens, TOKENS_AT_A_TIME)]


class End:
    """The embedding or the head. Under `metric`, a squared distance is about twice the KL that an error causes."""

    def __init__(self, rows: torch.Tensor, weights: torch.Tensor, metric: torch.Tensor) -> None:
        self._rows, self.mean = rows, weights @ rows
        self.covariance = torch.zeros_like(metric, dtype=torch.float64)
        for part in token_ranges(len(rows)):
            centred = self.centred(part)
            self.covariance += (centred.T * weights[part]) @ centred
        self.transform = _evened(torch.linalg.cholesky(metric.double()), self.covariance).float()

    def centred(self, tokens: slice | torch.Tensor) -> torch.Tensor:
        return self._rows[tokens] - self.mean


class Targets:
    """A tied model has one end. An untied model's two rows are set side by side."""

    def __init__(self, embedding: torch.Tensor, head: torch.Tensor, usage: Usage, weights: torch.Tensor) -> None:
        self.weights, self.mean_state = weights, usage.hidden_states.mean(0)
        self.at_output = _second_moment(usage.hidden_states - self.mean_state, 0.1)
        lengths = usage.gradients.norm(dim=1, keepdim=True).clamp(min=1e-30)
        at_input = _second_moment(usage.gradients * (lengths.quantile(0.99) / lengths).clamp(max=1), 0.2)
        if head is embedding:
            self.ends = [End(head, weights, at_input + self.at_output)]
        else:
            self.ends = [End(embedding, weights, at_input), End(head, weights, self.at_output)]

    def rows(self, tokens: torch.Tensor) -> torch.Tensor:
        return torch.cat([end.centred(tokens) @ end.transform for end in self.ends], 1)


def _second_moment(samples: torch.Tensor, doubt: float) -> torch.Tensor:
    """Few samples understate the directions that they happened to miss, so it is drawn towards its diagonal."""
    moment = samples.T @ samples / len(samples)
    return (1 - doubt) * moment + doubt * torch.diag(moment.diagonal() + 1e-4 * moment.diagonal().mean() + 1e-20)


def _evened(root: torch.Tensor, covariance: torch.Tensor) -> torch.Tensor:
    """Adds the same variance to each axis that the rows use. A hidden state that is sure of a rare token tells it from
    its like along weak axes, and a short sample holds few such states."""
    variances, axes = torch.linalg.eigh(root.T @ covariance @ root)
    variances = variances.clamp(min=0) + 1e-30
    median = variances.median()
    return root @ axes * (1 + _EVENING * median / (variances + _EMPTY_AXIS * median)).sqrt()
