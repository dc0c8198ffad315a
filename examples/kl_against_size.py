"""What each way of shrinking a vocabulary costs: the tables and the plot of docs/results.md.

    python examples/kl_against_size.py MODEL WORK_FOLDER TEXT...

A GGUF is compared with itself under other vocabularies. A checkpoint is first converted to Q4_K_M, and is also
compared as a whole with its 16-bit self. The first text is reported alone, and the others together. A model that is in
the folder already is not made again.
"""

import contextlib
import shutil
import subprocess
import sys
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import frozen_vocab
import numpy as np
from frozen_vocab.formats.gguf_file import GgufFile
from frozen_vocab.runtime.probe import Probe
from matplotlib.figure import Figure
from tabulate import tabulate

LENGTH, FIRST_ROWS, OTHER_ROWS = 128, 8, 1
QUESTIONS = [line.split("\t") for line in Path(__file__).with_name("questions.tsv").read_text("utf-8").splitlines()]

source, work, texts = sys.argv[1], Path(sys.argv[2]), [Path(text) for text in sys.argv[3:]]
warnings.simplefilter("ignore", frozen_vocab.CutAnswerWarning)
work.mkdir(parents=True, exist_ok=True)
models: dict[str, Path] = {}


def add(name: str, make: Callable[[Path], object]) -> Path:
    if not (path := work / f"{name}.gguf").exists():
        make(path)
    return models.setdefault(name, path)


def with_plain_vocabulary(kind: str, path: Path) -> None:
    """llama-quantize leaves a tensor alone if it has the type that it is asked for."""
    kept = [f"--tensor-type ^{t.name}$={t.type}".split() for t in frozen_vocab.inspect(base).tensors if "blk" in t.name]
    flags = ["--allow-requantize", "--token-embedding-type", kind, "--output-tensor-type", kind]
    command = [frozen_vocab.library_path() / "llama-quantize", *flags, *np.ravel(kept), base, path, "Q4_K_M"]
    subprocess.run(list(map(str, command)), check=True, capture_output=True)


def with_index(path: Path) -> None:
    shutil.copyfile(base, path)
    frozen_vocab.index(path)


def arm_b(path: Path) -> None:
    frozen_vocab.freeze(source, work / "b", force=True)
    frozen_vocab.convert(work / "b", path, outtype="q4_k_m")


is_whole = not source.endswith(".gguf")
if is_whole:
    for outtype in ("F16", "Q8_0", "Q4_K_M"):
        base = add(outtype, partial(frozen_vocab.convert, source, outtype=outtype))
    add("Arm B", arm_b)
else:
    base = models.setdefault("Q4_K_M", Path(source))
add("Q4_K_M with an index", with_index)
for kind in ["Q6_K"] * (GgufFile(base).value("embedding_length") % 256 == 0) + ["Q5_0", "Q4_0"]:
    add(f"{kind} vocabulary", partial(with_plain_vocabulary, kind))
for bits in (4.5, 3.5):
    add(f"Frozen at {bits} bits", partial(frozen_vocab.freeze, base, weight_bits=bits))


def index_of(path: Path) -> Path | None:
    return index if (index := path.with_name(f"{path.name}.index")).exists() else None


def log_probabilities(probe: Probe, row: np.ndarray) -> np.ndarray:
    logits = np.stack(list(probe.logits(row)))
    logits -= logits.max(1, keepdims=True)
    return logits - np.log(np.exp(logits).sum(1, keepdims=True))


def divergences(text: Path, count: int) -> np.ndarray:
    """For each model: its mean KL from Q4_K_M, and from the first model."""
    opening, ids = probes[0].encode("", as_prompt=True), probes[0].encode(text.read_text("utf-8-sig"))
    rows, figures = [np.append(opening, ids[at : at + LENGTH]) for at in range(0, len(ids), LENGTH)], []
    for row in rows[:: max(1, len(rows) // count)][:count]:
        found = [log_probabilities(probe, row) for probe in probes]
        references = [(np.exp(each), each) for each in (found[list(models).index("Q4_K_M")], found[0])]
        figures.append([[np.vecdot(p, wanted - each).mean() for p, wanted in references] for each in found])
    return np.mean(figures, 0)


def right_answers(path: Path) -> int:
    has_template = "tokenizer.chat_template" in GgufFile(base).metadata
    with frozen_vocab.serve(path, "-c", 512) as client:
        ask = client.chat if has_template else lambda text, **options: client.complete(f"Q: {text}\nA:", **options)
        answers = [ask(question, max_tokens=40 if has_template else 16, temperature=0) for question, _ in QUESTIONS]
    return sum(word.lower() in answer.lower() for (_, word), answer in zip(QUESTIONS, answers, strict=True))


with contextlib.ExitStack() as stack:
    # An index serves only small batches.
    opened = (Probe(path, LENGTH + 1, 16 if index_of(path) else 256, index=index_of(path)) for path in models.values())
    probes = list(map(stack.enter_context, opened))
    first = divergences(texts[0], FIRST_ROWS)
    others = np.mean([divergences(text, OTHER_ROWS) for text in texts[1:]] or [first * np.nan], 0)
sizes = [sum(file.stat().st_size for file in (path, index_of(path)) if file) / 1e6 for path in models.values()]
columns = {"": list(models), "File, MB": sizes, f"KL from Q4_K_M, {texts[0].stem}": first[:, 0], "Others": others[:, 0]}
if is_whole:
    columns |= {"KL from F16": first[:, 1], f"Right of {len(QUESTIONS)}": list(map(right_answers, models.values()))}
print(tabulate(columns, "keys", "github", floatfmt=("", ".0f", ".4f", ".4f", ".4f")))

figure = Figure((7, 4), layout="constrained")
axes = figure.subplots()
for name, size, kl in list(zip(models, sizes, first[:, 1], strict=True))[1:]:
    axes.scatter(size, kl, label=name, marker="o" if "Frozen" in name else "x" if "vocabulary" in name else "s")
axes.set(xlabel="File, MB", ylabel=f"KL from {next(iter(models))}, nats", yscale="log", title=work.name)
axes.spines[["top", "right"]].set_visible(False)
figure.legend(frameon=False, loc="outside right center")
figure.savefig(work / "kl-against-size.png", dpi=100)
