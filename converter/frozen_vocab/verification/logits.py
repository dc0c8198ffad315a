"""Compares llama.cpp's logits with the reference's on the same tokens."""

import contextlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from ..progress import progress
from ..reference.model import ReferenceModel
from ..runtime.probe import Probe
from .other_families import WholeModel

_LIKELIEST = 10
_ROWS = 32  # of logits, compared at a time
_BATCHES = {"prefill": 128, "token by token": 1}


@dataclass(frozen=True)
class Agreement:
    mode: str  # "prefill" or "token by token"
    kl_divergence: float  # mean, in nats
    top1_agreement: float  # from 0 to 1
    rms_error: float  # of the ten likeliest tokens' log-probabilities, in nats
    loss: float  # in llama.cpp, in nats a token


@dataclass(frozen=True)
class Comparison:
    runs: tuple[Agreement, ...]
    reference_loss: float
    spread: float  # the standard deviation of the reference's logits, without any prior


def compare_logits(reference: ReferenceModel | WholeModel, model: Path, ids: list[int]) -> Comparison:
    count, done, loss, spread = len(ids) - 1, 0, 0.0, 0.0
    totals = torch.zeros(len(_BATCHES), 4, dtype=torch.float64)
    with contextlib.ExitStack() as stack:
        bar = stack.enter_context(progress(None, "Comparing", total=count, unit="token", leave=False))
        probes = [stack.enter_context(Probe(model, context=len(ids), batch=batch)) for batch in _BATCHES.values()]
        streams = [probe.logits(ids[:-1]) for probe in probes]
        for logits in (rows for part in reference.logits(ids[:-1]) for rows in part.split(_ROWS)):
            wanted, targets = logits.log_softmax(-1), torch.tensor(ids[done + 1 :][: len(logits)])[:, None]
            loss -= float(wanted.gather(1, targets).sum())
            spread += float((logits if reference.prior is None else logits - reference.prior).std(-1).sum())
            for total, rows in zip(totals, streams, strict=True):
                total += _sums(torch.from_numpy(np.stack([next(rows) for _ in targets])), wanted, targets)
            done += len(logits)
            bar.update(len(logits))
    runs = (
        Agreement(mode, max(divergence, 0.0), top1, squared_error**0.5, own_loss)
        for mode, (divergence, top1, squared_error, own_loss) in zip(_BATCHES, (totals / count).tolist(), strict=True)
    )
    return Comparison(tuple(runs), loss / count, spread / count)


def _sums(logits: torch.Tensor, wanted: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    found = logits.log_softmax(-1)
    errors, likeliest = wanted - found, wanted.topk(min(_LIKELIEST, wanted.shape[1])).indices
    divergence, same = (wanted.exp() * errors).sum(), (found.argmax(-1) == likeliest[:, 0]).sum()
    squared_error = errors.gather(1, likeliest).square().mean(-1).sum()
    return torch.stack([divergence, same, squared_error, -found.gather(1, targets).sum()])
