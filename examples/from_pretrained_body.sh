#!/bin/sh
# B and C started from SmolLM2-135M, beside a B from random weights on the same tokens, and the donor itself.
# Usage: examples/from_pretrained_body.sh TEXT HELD_OUT_TEXT WORK_FOLDER [STEPS]
set -eu
[ $# -ge 3 ] || { sed -n 's/^# Usage/Usage/p' "$0" >&2; exit 2; }
text=$1 held_out=$2 work=$3 steps=${4:-100} donor=HuggingFaceTB/SmolLM2-135M
mkdir -p "$work"

train() {
    fv train "$text" --validation "$held_out" --codes "$work/codes.npz" --context 128 --batch-size 2 --steps "$steps" "$@"
}
[ -f "$work/codes.npz" ] || fv codes $donor "$work/codes.npz"
train -o "$work/B" --arm B --init $donor
train -o "$work/C" --arm C --init $donor
train -o "$work/B-random" --arm B --config $donor --tokenizer $donor
fv eval $donor --data "$held_out" --context 128
fv plot "$work/B" "$work/C" "$work/B-random" -o "$work/losses.png"
