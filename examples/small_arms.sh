#!/bin/sh
# Trains small A, B and C on the same text, and measures what docs/results.md reports.
# Usage: examples/small_arms.sh TEXT_FOLDER WORK_FOLDER
set -eu
[ $# -eq 2 ] || { sed -n 's/^# Usage/Usage/p' "$0" >&2; exit 2; }
text=$1 work=$2 donor=HuggingFaceTB/SmolLM2-135M
mkdir -p "$work"

[ -f "$work/codes.npz" ] || fv codes $donor "$work/codes.npz" --bits 128
for arm in A B C; do
    fv train "$text" -o "$work/$arm" --arm $arm --tokenizer $donor --codes "$work/codes.npz" --eval-every 1000
    fv-convert "$work/$arm" "$work/$arm.gguf" --force
done
fv eval "$work/A" "$work/B" "$work/C" --plot "$work/frequency.png"
fv eval "$work/A.gguf" "$work/B.gguf" "$work/C.gguf" --data "$work/A/validation.npy"

python "$(dirname "$0")/new_words.py" "$work/A/tokenizer.json" "$work/A/validation.npy" "$work" --from "$text"
for arm in A B C; do
    rules="mean-unseen first-unseen last-unseen"
    [ $arm = A ] || rules="$rules mean-rarest mean-product"
    set -- "$work/$arm.gguf"
    for rule in $rules; do
        larger=$work/$arm-$rule
        [ -d "$larger" ] || fv extend "$work/$arm" "$work/words.txt" "$larger" --donor $donor \
            --vector "${rule%-*}" --word-prior "${rule#*-}"
        fv-convert "$larger" "$larger.gguf" --force
        set -- "$@" "$larger.gguf"
    done
    fv eval "$@" --data "$work/held_out.txt"
done
