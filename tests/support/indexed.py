"""A model's logits with and without its code index."""

import os
import struct

import numpy as np
from frozen_vocab.runtime.probe import Probe
from scipy.special import log_softmax

from .commands import run


def index_of(model):
    return model.with_name(f"{model.name}.index")


def logits_of(model, tokens, index=None, batch=1, exact=False, **options):
    with Probe(model, context=len(tokens), batch=batch, index=index, **options) as probe:
        return np.stack(list(probe.logits(tokens, exact)))


def divergences(found, wanted):
    found, wanted = log_softmax(found, -1), log_softmax(wanted, -1)
    return (np.exp(wanted) * (wanted - found)).sum(-1)


def complete(tools, model, *flags, **environment):
    """A few greedy tokens from llama-completion, and what its log says of indexes."""
    fixed = ["-p", "a b c", "-n", 12, "--temp", 0, "-c", 256, "-no-cnv", "--ignore-eos"]
    settings = os.environ | {name: str(value) for name, value in environment.items()}
    result = run(tools / "llama-completion", "-m", model, *fixed, *flags, env=settings)
    return result.stdout, [line for line in result.stderr.splitlines() if "code index" in line or "gguf_" in line]


def with_key(data, name, value):
    at = data.index(f"fv-index.{name}".encode()) + len(f"fv-index.{name}") + 4
    return data[:at] + struct.pack("<I", value) + data[at + 4 :]


DAMAGE = {
    "empty": (lambda data: b"", "cut short"),
    "cut in its header": (lambda data: data[:300], "cut short"),
    "cut in its codes": (lambda data: data[:100_000], "cut short"),
    "cut near its end": (lambda data: data[:-100], "cut short"),
    "zeros for its second half": (lambda data: data[: len(data) // 2].ljust(len(data), b"\0"), "damaged"),
    "a later version": (lambda data: with_key(data, "format_version", 2), "format version 2"),
    "other bits": (lambda data: with_key(data, "code_bits", 256), "does not fit"),
    "too many bits": (lambda data: with_key(data, "code_bits", 2048), "code_bits"),
    "a missing key": (lambda data: data.replace(b"fv-index.head", b"fv-index.tail"), "key head"),
    "a missing tensor": (lambda data: data.replace(b"spread", b"thread"), "tensor spread"),
    "a web page": (lambda data: b"<html>" * 1000, "not a code index"),
}
