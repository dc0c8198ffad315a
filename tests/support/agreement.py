"""How far llama.cpp's logits are from PyTorch's."""

import numpy as np
import torch
from frozen_vocab.checkpoint.load import Hints, load_checkpoint
from frozen_vocab.pytorch.model import load_model
from frozen_vocab.runtime.probe import Probe
from frozen_vocab.verification.verify import reference_model

# RMS error in nats, for logits with a standard deviation of about 3.
LIMITS = {"A": 0.03, "B": 0.03, "C": 0.3}


def random_tokens(count, vocabulary):
    return np.random.default_rng(1).integers(0, vocabulary, count)


def reference_logits(source, tokens, positions=slice(None)):
    """From the model that `fv verify` runs, which shares none of the converter's reading."""
    model, kept, done = reference_model(source, load_checkpoint(source, Hints()), Hints()), [], 0
    for rows in model.logits(list(tokens)):
        kept += [row.numpy().copy() for at, row in enumerate(rows, done) if at in range(len(tokens))[positions]]
        done += len(rows)
    return np.stack(kept)


def trained_form_logits(source, tokens):
    """From the model that trains and evaluates, as our own readers fill it."""
    model = load_model(load_checkpoint(source, Hints()))
    return model.logits(model.hidden(torch.tensor(tokens)[None])[0]).numpy()


def llama_logits(model, tokens, positions=slice(None), **options):
    kept = set(range(len(tokens))[positions])
    with Probe(model, context=len(tokens), **options) as probe:
        return np.stack([row for at, row in enumerate(probe.logits(tokens)) if at in kept])


def rms_error(found, wanted):
    """Of the ten likeliest tokens' log-probabilities."""
    found, wanted = (torch.tensor(logits).log_softmax(-1) for logits in (found, wanted))
    return float((found - wanted).gather(1, wanted.topk(10).indices).square().mean().sqrt())
