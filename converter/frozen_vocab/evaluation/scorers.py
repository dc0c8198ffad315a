"""One way to ask a checkpoint in PyTorch, or a GGUF in llama.cpp, how likely some tokens are."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np
import torch
from tokenizers import Tokenizer

from ..checkpoint.load import Hints, load_checkpoint
from ..checkpoint.model import Checkpoint
from ..design.paper import PAPER
from ..files import is_gguf
from ..formats.gguf_file import GgufFile
from ..formats.types import Array
from ..inspection import design_of
from ..pytorch.loss import rows_at_a_time
from ..pytorch.model import load_model
from ..runtime.probe import Probe, Tokens
from ..tokenizer.pipeline import build_tokenizer
from ..training.corpus import encode_text


class Scorer(Protocol):
    vocabulary_size: int

    def encode(self, text: str) -> Array: ...

    def decode(self, tokens: Tokens) -> str: ...

    def score(self, tokens: Tokens) -> tuple[Array, Array]:
        """For each token after the first: its log-probability, and whether it was the likeliest."""


@dataclass(frozen=True)
class OpenModel:
    name: str
    arm: str | None
    runtime: str
    context: int
    start_token: int  # stands before a text that has no context
    scorer: Scorer


@contextlib.contextmanager
def open_model(source: str, hints: Hints, context: int | None) -> Iterator[OpenModel]:
    if is_gguf(Path(source)):
        file = GgufFile(Path(source))
        context = context or min(file.value("context_length"), PAPER.context)
        start = file.metadata.get("tokenizer.ggml.eos_token_id", 0)
        with Probe(file.path, context, batch=min(context, 128)) as probe:
            yield OpenModel(source, design_of(file).arm, "llama.cpp", context, start, probe)
    else:
        checkpoint = load_checkpoint(source, hints)
        scorer = _TorchScorer(checkpoint)
        context = context or min(checkpoint.config.context, PAPER.context)
        yield OpenModel(source, checkpoint.design.arm, "PyTorch", context, scorer.end_of_text, scorer)


class _TorchScorer:
    def __init__(self, checkpoint: Checkpoint) -> None:
        vocabulary = checkpoint.read_vocabulary()
        self.vocabulary_size = checkpoint.vocabulary_size
        self.end_of_text = next(iter(vocabulary.eos_ids), 0)
        self._tokenizer: Tokenizer = build_tokenizer(vocabulary)
        self._device = torch.accelerator.current_accelerator() if torch.accelerator.is_available() else None
        self._model = load_model(checkpoint).to(self._device)

    def encode(self, text: str) -> Array:
        return np.concatenate([np.empty(0, np.int32), *encode_text(text, self._tokenizer)])

    def decode(self, tokens: Tokens) -> str:
        return self._tokenizer.decode(np.asarray(tokens).tolist())

    def score(self, tokens: Tokens) -> tuple[Array, Array]:
        ids = torch.tensor(np.asarray(tokens, np.int64), device=self._device)
        hidden, step = self._model.hidden(ids[None, :-1])[0], rows_at_a_time(self.vocabulary_size, ids.device)
        chosen, likeliest = [], []
        for rows, targets in zip(hidden.split(step), ids[1:].split(step), strict=True):
            log_probabilities = self._model.logits(rows).log_softmax(-1)
            chosen.append(log_probabilities.gather(1, targets[:, None])[:, 0])
            likeliest.append(chosen[-1] == log_probabilities.amax(-1))
        return torch.cat(chosen).cpu().numpy(), torch.cat(likeliest).cpu().numpy()
