"""What sets several GGUFs of one model apart: their speed, and their distance from the first."""

import statistics
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy.special import log_softmax

from ..benchmark.measures import Subject
from ..building.build import Build
from ..formats.gguf_file import GgufFile
from ..formats.types import Array
from ..inspection import inspect
from ..progress import progress
from ..runtime.probe import Probe

KL_TOKENS = 4096
_ROUNDS = 3


def divergence(first: Path, other: Path, rows: Sequence[Array], threads: int | None) -> float | None:
    """The mean KL from the first, on the opening rows. None if the two have different tokens."""
    if GgufFile(first).metadata.get(key := "tokenizer.ggml.tokens") != GgufFile(other).metadata.get(key):
        return None
    total, count, context = 0.0, 0, max(map(len, rows))
    with Probe(first, context, threads=threads) as reference, Probe(other, context, threads=threads) as compared:
        for row in rows:
            ids = row[:-1][: KL_TOKENS - count]
            for logits in zip(reference.logits(ids), compared.logits(ids), strict=True):
                wanted, found = map(log_softmax, logits)
                total += float(np.exp(wanted) @ np.nan_to_num(wanted - found))
            if (count := count + len(ids)) >= KL_TOKENS:
                break
    return max(total / count, 0.0)


def speeds(models: Sequence[Path], threads: int) -> list[float]:
    """Tokens a second in decoding, each with the index that `fv run` would give it. The runs alternate."""
    tools = Build().ensure("llama-bench", "fv-inspect")
    subjects = [Subject(model, tools, threads, _index_of(model)) for model in models]
    rates = [each.decode() for each in progress(subjects * _ROUNDS, "Timing", leave=False)]
    return [statistics.median(rates[which :: len(models)]) for which in range(len(models))]


def _index_of(model: Path) -> Path | None:
    report = inspect(model).runtime
    return Path(report["index"]["path"]) if report and not report["index"]["reason"] else None
