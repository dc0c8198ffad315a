#!/bin/sh
# What `make demo` runs: a real model with a code index, a small arm C trained from nothing, and the seeded arms' speeds.
# Usage: examples/demo.sh WORK_FOLDER
set -eu
mkdir -p "${1:?give a folder to work in}"
cd "$1"
donor=HuggingFaceTB/SmolLM2-135M

step() { printf '\n== %s\n' "$1"; }
generate() { fv run "$1" -p "$2" -n 60 --seed 1 --verbosity 1 </dev/null; }

step "Converting $donor, an ordinary model, and making its code index"
fv-convert $donor smollm2.gguf --index --force
generate smollm2.gguf "The water cycle"

step "The same file on stock llama.cpp, and with its index"
fv bench smollm2.gguf --rounds 3

step "Deriving 128-bit codes from its embedding"
fv codes $donor codes.npz --bits 128 --force

step "Training a small arm C on the language reference that comes with Python"
python - <<'END'
import re
from pathlib import Path
from pydoc_data.topics import topics

# Without its tables and underlines, which so small a model would repeat for ever.
pages = (re.sub(r"(?m)^ *([+|].*|[-=*~]+)$", "", page) for page in topics.values())
Path("corpus.txt").write_text("\n".join(" ".join(page.split()) for page in pages), "utf-8")
END
fv train corpus.txt -o small-c --arm C --tokenizer $donor --codes codes.npz --steps 250 --force

step "Converting, verifying and running it; two minutes of training give phrases, not sense"
fv-convert small-c small-c.gguf --force
fv verify small-c small-c.gguf
generate small-c.gguf "When an exception is raised,"

step "A against B against C at the paper's shape, with seeded random weights"
fv bench --rounds 2
