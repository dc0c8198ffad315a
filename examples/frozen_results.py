"""A real model beside its frozen selves and beside a Q4_0 embedding: the tables and plot of docs/results.md.

    python examples/frozen_results.py DONOR WORK_FOLDER BITS,BITS... TEXT...

The plot and the loss by frequency are of the first text. A model that is in the folder already is not made again.
"""

import contextlib
import subprocess
import sys
from pathlib import Path

import frozen_vocab
import numpy as np
from frozen_vocab.runtime.probe import Probe
from matplotlib.figure import Figure
from scipy.special import log_softmax
from tabulate import tabulate

ROWS, LENGTH = 16, 128
PAPERS_GAP = 0.20
RANKS = [500, 2000, 10_000]  # a tokenizer numbers its tokens roughly by their frequency

donor, work, texts = sys.argv[1], Path(sys.argv[2]), [Path(text) for text in sys.argv[4:]]
all_bits = [int(bits) for bits in sys.argv[3].split(",")]
work.mkdir(parents=True, exist_ok=True)
models = {"donor": work / "donor.gguf", "Q4_0 embedding": work / "q4_0.gguf"}
models |= {f"{bits:,} bits": work / f"{bits}.gguf" for bits in all_bits}
if not models["Q4_0 embedding"].exists():
    frozen_vocab.convert(donor, models["donor"], force=True)
    flags = ["--allow-requantize", "--token-embedding-type", "q4_0", "--output-tensor-type", "q4_0"]
    command = [
        frozen_vocab.library_path() / "llama-quantize",
        *flags,
        models["donor"],
        models["Q4_0 embedding"],
        "Q8_0",
    ]
    subprocess.run(list(map(str, command)), check=True, capture_output=True)
for bits in all_bits:
    if not (work / str(bits)).exists():
        frozen_vocab.freeze(donor, work / str(bits), bits=bits)
    frozen_vocab.convert(work / str(bits), work / f"{bits}.gguf", force=True)


def score(text: Path) -> tuple[np.ndarray, np.ndarray]:
    """The scored tokens; and for each model, its loss and its KL from the donor at each."""
    with contextlib.ExitStack() as stack:
        probes = [stack.enter_context(Probe(path, LENGTH + 1, LENGTH + 1)) for path in models.values()]
        opening, ids = probes[0].encode("", as_prompt=True), probes[0].encode(text.read_text("utf-8-sig"))
        rows = [np.append(opening, ids[at : at + LENGTH]) for at in range(0, len(ids) - 1, LENGTH)]
        rows, figures = rows[:: max(1, len(rows) // ROWS)][:ROWS], []
        for row in rows:
            found = [log_softmax(np.stack(list(probe.logits(row[:-1]))), 1) for probe in probes]
            losses = [-each[np.arange(len(each)), row[1:]] for each in found]
            figures.append(np.array([losses, [(np.exp(found[0]) * (found[0] - each)).sum(1) for each in found]]))
    return np.concatenate([row[1:] for row in rows]), np.concatenate(figures, -1)


scores = {text.stem: score(text) for text in texts}
table = [["File, MB", *(path.stat().st_size / 1e6 for path in models.values())]]
for name, (tokens, (losses, divergences)) in scores.items():
    table += [[f"{name}: loss on {len(tokens):,} tokens", *losses.mean(1)], [f"{name}: KL", *divergences.mean(1)]]
tokens, (losses, _) = scores[texts[0].stem]
for bucket in np.unique(buckets := np.digitize(tokens, RANKS)):
    chosen = buckets == bucket
    table.append([f"Loss on {chosen.sum():,} tokens with ids from {[0, *RANKS][bucket]:,}", *losses[:, chosen].mean(1)])
print(tabulate(table, ["", *models], "github", floatfmt=".3f"))

gaps, figure = losses.mean(1) - losses[0].mean(), Figure((6.5, 3.6), layout="constrained")
axes = figure.subplots()
axes.plot(all_bits, gaps[2:], marker="o", color="#e69f00", label="fv freeze, with no training")
axes.axhline(PAPERS_GAP, color="#0072b2", linestyle="--", label="The paper's B against A, trained at 512 bits")
axes.axhline(gaps[1], color="#8c8c8c", linestyle=":", label="A Q4_0 embedding")
axes.set(xlabel="Bits for each token", ylabel="Loss above the donor's, nats a token", xticks=all_bits)
axes.spines[["top", "right"]].set_visible(False)
axes.legend(frameon=False)
figure.savefig(work / "loss-by-bits.png", dpi=110)
