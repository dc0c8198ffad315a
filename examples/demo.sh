#!/bin/sh
# What `make demo` runs: a real model is frozen, and is then timed on stock llama.cpp and here.
# Usage: examples/demo.sh WORK_FOLDER
set -eu
work=${1:?give a folder to work in}
model=HuggingFaceTB/SmolLM2-135M-Instruct
mkdir -p "$work"

step() { printf '\n== %s\n' "$1"; }

step "Converting $model to Q4_K_M, and freezing its vocabulary"
fv-convert $model "$work/smollm2.gguf" --outtype q4_k_m --force
fv freeze "$work/smollm2.gguf" "$work/frozen.gguf" --force
fv run "$work/frozen.gguf" "What is the capital of France?" -n 60 --temp 0 </dev/null

step "The original on stock llama.cpp and on our kernels, and then the frozen file"
fv bench "$work/smollm2.gguf" "$work/frozen.gguf" --only generation,prefill

step "The paper's arms A, B and C, with seeded random weights, which measure only speed"
fv bench --only prefill --rounds 1
