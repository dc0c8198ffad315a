"""One way to ask a checkpoint in PyTorch, or a GGUF in llama.cpp, how likely some tokens are."""

import contextlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from tokenizers import Tokenizer

from ..checkpoint.load import Hints, load_checkpoint
from ..checkpoint.model import Checkpoint
from ..corpus.documents import Document
from ..corpus.tokens import encode_document
from ..design.paper import PAPER
from ..formats.model_names import names_gguf, open_gguf
from ..formats.types import Array
from ..inspection import design_of
from ..pytorch.loss import rows_at_a_time
from ..pytorch.model import load_model
from ..runtime.probe import Probe, Tokens
from ..tokenizer.pipeline import build_tokenizer


class Scorer(Protocol):
    vocabulary_size: int

    def encode(self, text: str, as_prompt: bool = False) -> Array:
        """As a prompt, it gets the BOS that the model asks for."""

    def encode_document(self, document: Document) -> Iterable[Array]: ...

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
    end_token: int
    scorer: Scorer


@contextlib.contextmanager
def open_model(source: str, hints: Hints, context: int | None, threads: int | None) -> Iterator[OpenModel]:
    if names_gguf(source):
        file = open_gguf(source)[0]
        context = context or min(file.value("context_length"), PAPER.context)
        start, end = (file.metadata.get(f"tokenizer.ggml.{role}_token_id", 0) for role in ("bos", "eos"))
        with _LlamaScorer(file.path, context, min(context, 128), threads) as probe:
            yield OpenModel(source, design_of(file).arm, "llama.cpp", context, start, end, probe)
    else:
        checkpoint = load_checkpoint(source, hints)
        scorer = _TorchScorer(checkpoint)
        context = context or min(checkpoint.config.context, PAPER.context)
        yield OpenModel(source, checkpoint.design.arm, "PyTorch", context, scorer.start, scorer.end, scorer)


class _LlamaScorer(Probe):
    def encode_document(self, document: Document) -> Iterable[Array]:
        return [self.encode("".join(document))]


class _TorchScorer:
    def __init__(self, checkpoint: Checkpoint) -> None:
        vocabulary = checkpoint.read_vocabulary()
        self.vocabulary_size = checkpoint.vocabulary_size
        self.end = next(iter(vocabulary.eos_ids), 0)
        self.start = self.end if vocabulary.bos is None else vocabulary.bos
        self._opening = np.array([self.start] * vocabulary.add_bos, np.int32)
        self._tokenizer: Tokenizer = build_tokenizer(vocabulary)
        self._device = torch.accelerator.current_accelerator() if torch.accelerator.is_available() else None
        self._model = load_model(checkpoint).to(self._device)

    def encode(self, text: str, as_prompt: bool = False) -> Array:
        return np.concatenate([self._opening[:as_prompt], *self.encode_document([text])])

    def encode_document(self, document: Document) -> Iterable[Array]:
        return encode_document(document, self._tokenizer)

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
