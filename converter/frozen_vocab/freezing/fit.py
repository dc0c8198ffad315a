"""Chooses the codes and both maps, so that they rebuild an embedding where its errors cost most."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

from ..formats import frozen_types
from ..formats.types import Array
from ..indexing.fit import Quantiser
from ..progress import progress
from .search import CodeSearch, pack_codes, with_constant
from .targets import TOKENS_AT_A_TIME, End, Targets, token_ranges
from .usage import Usage

_ROUNDS = 8
_LIKELY_TOKENS, _OTHER_TOKENS = 8000, 8000  # that a round is fitted on
_FLATTENING = 0.5  # a token weighs as this power of its frequency, since other text has other frequencies
_UNSEEN_SHARE = 0.005
_LEANING = 0.75  # it would be 1 for Gaussian hidden states, if no probability saturated


@dataclass(frozen=True)
class FittedCodes:
    packed: Array
    input_map: torch.Tensor  # [width, bits], which gives rows of the embedding
    output_map: torch.Tensor  # [bits, width], which gives rows of the head
    prior: torch.Tensor


def fit_codes(embedding: torch.Tensor, head: torch.Tensor, usage: Usage, bits: int, seed: int) -> FittedCodes:
    """`head` is `embedding` itself in a tied model. The last bit is always +1, and carries the mean row."""
    weights = (usage.frequencies + _UNSEEN_SHARE / len(head)) ** _FLATTENING
    targets = Targets(embedding, head, usage, weights / weights.sum())
    order = usage.frequencies.argsort(descending=True, stable=True)
    likely, others = order[:_LIKELY_TOKENS], order[_LIKELY_TOKENS:]
    with progress(None, "Fitting", total=_ROUNDS * min(len(head), _LIKELY_TOKENS + _OTHER_TOKENS) + len(others)) as bar:
        coder, likely_codes = _learn_map(targets, likely, others, bits, torch.Generator().manual_seed(seed), bar.update)
        packed = np.empty((len(head), bits // 8), np.uint8)
        packed[likely] = pack_codes(coder.search.improve(likely_codes, targets.rows(likely) - coder.offset, sweeps=2))
        for tokens in others.split(TOKENS_AT_A_TIME) if len(others) else ():
            packed[tokens] = pack_codes(coder.encode(targets.rows(tokens), sweeps=2))
            bar.update(len(tokens))
    return _with_maps(packed, targets)


@dataclass(frozen=True)
class _Coder:
    search: CodeSearch
    offset: torch.Tensor  # what the constant bit adds

    def encode(self, rows: torch.Tensor, sweeps: int) -> torch.Tensor:
        return self.search.improve(self.search.first_guess(rows - self.offset), rows - self.offset, sweeps)


def _learn_map(
    targets: Targets,
    likely: torch.Tensor,
    others: torch.Tensor,
    bits: int,
    random: torch.Generator,
    advance: Callable[[int], object],
) -> tuple[_Coder, torch.Tensor]:
    """Alternates between codes and map. The likely tokens keep their codes; the others are drawn anew each round."""
    coder, kept = None, None
    for _ in range(_ROUNDS):
        drawn = others[torch.randperm(len(others), generator=random)[:_OTHER_TOKENS]]
        rows = targets.rows(torch.cat([likely, drawn]))
        weights = torch.cat([targets.weights[likely], targets.weights[drawn] * len(others) / max(len(drawn), 1)])
        coder = coder or _scalar_quantiser(rows, weights, bits - 1)
        codes = torch.cat([coder.encode(some, sweeps=1) for some in rows.split(TOKENS_AT_A_TIME)], 1)
        errors = coder.search.errors(codes, rows - coder.offset)
        if kept is not None:
            own = rows[: len(likely)] - coder.offset
            kept_errors = coder.search.errors(coder.search.improve(kept, own, sweeps=1), own)
            codes[:, : len(likely)] = torch.where(kept_errors < errors[: len(likely)], kept, codes[:, : len(likely)])
        signs = with_constant(codes)
        solved = _solve((signs * weights) @ signs.T, (signs * weights) @ rows)
        # The search rounds the strongest bits first, so that weaker ones can correct them.
        order = solved[:-1].norm(dim=1).argsort(descending=True, stable=True)
        coder = _Coder(CodeSearch(solved[order], float(errors @ weights) / rows.shape[1]), solved[-1])
        kept = codes[order, : len(likely)].contiguous()
        advance(len(rows))
    assert coder and kept is not None
    return coder, kept


def _scalar_quantiser(rows: torch.Tensor, weights: torch.Tensor, bits: int) -> _Coder:
    """The code index's: principal axes, which share the bits by their variances."""
    variances, axes = (each.flip(-1) for each in torch.linalg.eigh((rows.T * weights) @ rows))
    quantiser = Quantiser.sharing(bits, variances.clamp(min=1e-20).numpy())
    code_map = axes.T[quantiser.axis_of_bit] * torch.from_numpy(quantiser.weight_of_bit).float()[:, None]
    order = code_map.norm(dim=1).argsort(descending=True, stable=True)
    return _Coder(CodeSearch(code_map[order], float(np.median(quantiser.steps)) ** 2 / 12), torch.zeros(rows.shape[1]))


def _solve(gram: torch.Tensor, cross: torch.Tensor) -> torch.Tensor:
    return torch.linalg.solve(gram.double() + 1e-4 * torch.eye(len(gram)), cross.double()).float()


def _with_maps(packed: Array, targets: Targets) -> FittedCodes:
    parts = token_ranges(len(packed))

    def signs(part: slice) -> torch.Tensor:
        return torch.from_numpy(frozen_types.signs(packed[part])).float()

    def moment_with(rows: Callable[[slice], torch.Tensor]) -> torch.Tensor:
        return sum((((signs(part).T * targets.weights[part]) @ rows(part)).double() for part in parts), torch.zeros(()))

    gram = moment_with(signs)

    def map_onto(end: End) -> torch.Tensor:
        """Least squares shortens the rows, most along the axes that got few bits. A confident prediction rests on
        just those, so each axis is lengthened by the share that it lost, though that adds noise."""
        cross, identity = moment_with(end.centred), torch.eye(len(end.mean))
        solved, ridge = _solve(gram, cross), 1e-6 * end.covariance.diagonal().mean() + 1e-30
        kept = torch.linalg.solve(end.covariance + ridge * identity, cross.T @ solved.double())
        return solved @ (2 * identity - kept.float())

    embedding, head = targets.ends[0], targets.ends[-1]
    input_map = map_onto(embedding)
    output_map = input_map.clone() if head is embedding else map_onto(head)
    input_map[-1] += embedding.mean

    def prior(part: slice) -> torch.Tensor:
        """It cancels a row's error at the hidden states where its token is likely, which lean towards that row."""
        rows = head.centred(part)
        states = targets.mean_state + _LEANING * rows @ targets.at_output
        return ((rows - signs(part) @ output_map) * states).sum(1)

    return FittedCodes(packed, input_map.T.contiguous(), output_map, torch.cat(list(map(prior, parts))))
