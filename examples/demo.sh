#!/bin/sh
# What `make demo` runs: a real model on stock llama.cpp and here, and then beside its frozen self.
# Usage: examples/demo.sh WORK_FOLDER
set -eu
work=${1:?give a folder to work in}
model=HuggingFaceTB/SmolLM2-135M-Instruct
mkdir -p "$work"

step() { printf '\n== %s\n' "$1"; }

step "Converting $model, making its code index, and asking it a question"
fv-convert $model "$work/smollm2.gguf" --index --force
fv run "$work/smollm2.gguf" "What is the capital of France?" -n 60 --temp 0 </dev/null

step "The same file on stock llama.cpp, on our kernels, and with its index"
fv bench "$work/smollm2.gguf" --only generation,prefill

step "Freezing its vocabulary, and comparing the two"
"$(dirname "$0")/a_against_c.sh" $model "$work"
