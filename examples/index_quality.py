"""An index's estimates against the plain head, token by token, on the opening of each text.

    python examples/index_quality.py MODEL.gguf TEXT...

llama.cpp's tools read exact logits, so this asks for the estimates through the package's own probe.
"""

import sys
from pathlib import Path

import frozen_vocab
import numpy as np
from frozen_vocab.runtime.probe import Probe
from scipy.special import log_softmax
from tabulate import tabulate

POSITIONS = 256

model, *texts = sys.argv[1:]
info = frozen_vocab.inspect(model)
if not (info.index and info.index.fits):
    sys.exit(f"{model} has no index that fits.")
path, rows = Path(info.path), []
with Probe(path, POSITIONS, 16) as plain, Probe(path, POSITIONS, 16, index=Path(info.index.path)) as indexed:
    for text in texts:
        ids = plain.encode(Path(text).read_text("utf-8-sig")[: 20 * POSITIONS], as_prompt=True)[:POSITIONS]
        wanted, found = (log_softmax(np.stack(list(probe.logits(ids))), 1) for probe in (plain, indexed))
        same, kl = np.mean(found.argmax(1) == wanted.argmax(1)), (np.exp(wanted) * (wanted - found)).sum(1).mean()
        rows.append([f"{same:.1%}", f"{kl:.4f}", text])
print(tabulate(rows, ["same top token", "mean KL, nats", "text"], "plain", disable_numparse=True))
