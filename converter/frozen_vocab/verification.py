"""Runs a checkpoint in PyTorch and its GGUF in llama.cpp on the same tokens."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import torch

from .checkpoint.load import Hints, load_checkpoint
from .checkpoint.model import Checkpoint
from .design.design import Design
from .errors import FrozenVocabError
from .formats.gguf_file import GgufFile
from .formats.types import Array, StrPath
from .inspection import ModelInfo, design_of, inspect
from .progress import log, progress
from .pytorch.model import LanguageModel, load_model
from .runtime.probe import Probe
from .tokenizer.pipeline import build_tokenizer

DEFAULT_TOKENS = 600  # past the paper's sliding window
_LIKELIEST = 10
_ROWS = 32  # of logits, compared at a time
_BATCHES = {"prefill": 128, "token by token": 1}

# In nats, for logits with this standard deviation; errors grow in proportion to it.
_USUAL_SPREAD = 3.0
_TOLERANCES = {"F32": 0.05, "F16": 0.05, "FV_T2": 0.3, "FV_T1": 0.3}
_COARSE_TOLERANCE = 0.25
_SMALLEST_TOLERANCE = 0.005  # above the rounding of the stored prior and the head


@dataclass(frozen=True)
class Agreement:
    mode: str  # "prefill" or "token by token"
    kl_divergence: float  # mean, in nats
    top1_agreement: float  # from 0 to 1
    rms_error: float  # of the ten likeliest tokens' log-probabilities, in nats
    loss: float  # in llama.cpp, in nats a token


@dataclass(frozen=True)
class Verification:
    agrees: bool
    tokens: int
    tolerance: float  # the largest rms_error that counts as agreeing
    reference_loss: float  # in PyTorch
    prior_loss: float | None  # of the prior alone; None for a learned vocabulary
    runs: tuple[Agreement, ...]
    warnings: tuple[str, ...]


def verify(
    source: StrPath,
    model: StrPath,
    *,
    arm: str | None = None,
    config: StrPath | None = None,
    tokenizer: StrPath | None = None,
    codes: StrPath | None = None,
    prior: StrPath | None = None,
    text: str | None = None,
    tokens: int = DEFAULT_TOKENS,
    tolerance: float | None = None,
) -> Verification:
    """Compares the two on the first `tokens` tokens of `text`, by default a page of Python's own manual."""
    info, design = inspect(model), design_of(GgufFile(Path(model)))
    checkpoint = load_checkpoint(source, Hints(arm, config, tokenizer, codes, prior))
    if info.vocabulary_size != checkpoint.vocabulary_size:
        raise FrozenVocabError(
            f"{model} has {info.vocabulary_size:,} tokens and {source} has {checkpoint.vocabulary_size:,}, "
            "so it was not made from that checkpoint."
        )
    count = min(tokens, info.context, checkpoint.config.context)
    text = (_default_text() if text is None else text)[: 32 * max(count, 0)]
    with Probe(Path(model), context=1) as probe:
        all_ids = probe.encode(text, as_prompt=True)
    ids = all_ids[:count]
    if len(ids) < 2:
        raise FrozenVocabError("There must be at least two tokens to compare on. Give more text.")

    log.info("Running %d tokens in PyTorch", len(ids))
    reference = _Reference(load_model(checkpoint), ids)
    runs = tuple(reference.compare(Path(model), mode) for mode in _BATCHES)
    tolerance = _tolerance(info, reference.spread) if tolerance is None else tolerance
    prior_loss = None if checkpoint.prior is None else _prior_loss(checkpoint.prior, ids)
    return Verification(
        agrees=design == checkpoint.design and all(run.rms_error <= tolerance for run in runs),
        tokens=len(ids),
        tolerance=tolerance,
        reference_loss=reference.loss,
        prior_loss=prior_loss,
        runs=runs,
        warnings=tuple(_warnings(checkpoint, design, text, all_ids, runs[0].loss, prior_loss)),
    )


def _default_text() -> str:
    return " ".join((topics["objects"] + topics["execmodel"]).split("\n", 2)[2].split())


def _tolerance(info: ModelInfo, spread: float) -> float:
    return max(_TOLERANCES.get(info.body_type, _COARSE_TOLERANCE) * spread / _USUAL_SPREAD, _SMALLEST_TOLERANCE)


def _prior_loss(prior: Array, ids: Array) -> float:
    return -float(torch.tensor(prior).log_softmax(0).numpy()[ids[1:]].mean())


def _warnings(
    checkpoint: Checkpoint, design: Design, text: str, ids: Array, loss: float, prior_loss: float | None
) -> Iterator[str]:
    if design != checkpoint.design:
        yield f"The GGUF is {design}, and the checkpoint is {checkpoint.design}."
    if prior_loss is not None and loss > prior_loss:
        yield (
            f"The model does worse on this text ({loss:.2f} nats) than its own prior alone ({prior_loss:.2f}). "
            "If it is trained, the likely cause is a code table with the wrong bit order or from another run; "
            "the wrong arm or tokenizer does the same."
        )
    if checkpoint.has_tokenizer and build_tokenizer(checkpoint.read_vocabulary()).encode(text).ids != ids.tolist():
        yield "The GGUF splits this text differently from the checkpoint's tokenizer. Both ran on the GGUF's tokens."


class _Reference:
    def __init__(self, model: LanguageModel, ids: Array) -> None:
        self.model, self.ids = model, torch.tensor(ids, dtype=torch.long)
        self.hidden = model.hidden(self.ids[None, :-1])[0]
        self.loss = float(model(self.ids[None])) / len(self.hidden)
        sample = model.logits(self.hidden[:: -(-len(self.hidden) // _ROWS)])
        self.spread = float((sample - model.prior if model.design.has_codes else sample).std(-1).mean())

    def compare(self, path: Path, mode: str) -> Agreement:
        totals = torch.zeros(4, dtype=torch.float64)
        with Probe(path, context=len(self.ids), batch=_BATCHES[mode]) as probe:
            rows = probe.logits(self.ids[:-1].numpy())
            chunks = list(zip(self.hidden.split(_ROWS), self.ids[1:].split(_ROWS), strict=True))
            for hidden, targets in progress(chunks, f"llama.cpp, {mode}", leave=False):
                found = torch.from_numpy(np.stack([next(rows) for _ in targets])).log_softmax(-1)
                wanted = self.model.logits(hidden).log_softmax(-1)
                errors, likeliest = wanted - found, wanted.topk(min(_LIKELIEST, wanted.shape[1])).indices
                totals[0] += (wanted.exp() * errors).sum()
                totals[1] += (found.argmax(-1) == likeliest[:, 0]).sum()
                totals[2] += errors.gather(1, likeliest).square().mean(-1).sum()
                totals[3] -= found.gather(1, targets[:, None]).sum()
        divergence, top1, squared_error, loss = (totals / len(self.hidden)).tolist()
        return Agreement(mode, max(divergence, 0.0), top1, squared_error**0.5, loss)
