#!/bin/sh
# Reproduces the paper's tables from its release. It has been run on a small imitation of the release, not the real one.
#
# Fetch the parts that it reads (the whole is 83 GB), and Gemma 3 270M, whose terms you must accept:
#   hf download QLNI/embeddings-are-overpriced --local-dir release --include 'final/*' --include 'tables/*' --include data/val.npy
#   hf download google/gemma-3-270m --local-dir gemma
#
# Usage: examples/paper_tables.sh RELEASE GEMMA TOKEN_COUNTS NEW_FOLDER
#
# TOKEN_COUNTS is the 2.1 MB file in the release's tables folder. TASKS= skips the benchmarks, which need lm-eval.
set -eu
[ $# -eq 4 ] || { sed -n 's/^# Usage/Usage/p' "$0" >&2; exit 2; }
release=$1 gemma=$2 counts=$3 work=$4
mkdir "$work"

for arm in A B C; do
    fv-convert "$release/final/arm$arm/model.safetensors" "$work/$arm.gguf" --tokenizer "$gemma" --outtype f16
    fv verify "$release/final/arm$arm/model.safetensors" "$work/$arm.gguf" --tokenizer "$gemma"
done

echo "Validation loss, loss by frequency, and benchmarks"
fv eval "$work/A.gguf" "$work/B.gguf" "$work/C.gguf" --data "$release/data/val.npy" --counts "$counts" \
    --tasks "${TASKS-paper}" --plot "$work/frequency.png"

echo "Loss per character before and after adding words"
python "$(dirname "$0")/new_words.py" "$gemma/tokenizer.json" "$release/data/val.npy" "$work"
for arm in A B C; do
    fv extend "$release/final/arm$arm/model.safetensors" "$work/words.txt" "$work/$arm-words" \
        --tokenizer "$gemma" --donor "$gemma"
    fv-convert "$work/$arm-words" "$work/$arm-words.gguf" --outtype f16
    fv eval "$work/$arm.gguf" "$work/$arm-words.gguf" --data "$work/held_out.txt"
done
