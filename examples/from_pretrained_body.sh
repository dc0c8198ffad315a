#!/bin/sh
# Freezes SmolLM2-135M, distils it on its own text, and fits a ternary body to it.
# Usage: examples/from_pretrained_body.sh HELD_OUT_TEXT WORK_FOLDER [STEPS]
set -eu
[ $# -ge 2 ] || { sed -n 's/^# Usage/Usage/p' "$0" >&2; exit 2; }
held_out=$1 work=$2 steps=${3:-100} donor=HuggingFaceTB/SmolLM2-135M

train() { fv train "$work/frozen/text.npy" --init "$work/frozen" --validation "$held_out" --context 128 "$@"; }
[ -d "$work/frozen" ] || fv freeze $donor "$work/frozen" --tokens $((256 * steps))
train -o "$work/B" --batch-size 2 --steps "$steps"
train -o "$work/C" --arm C --steps 0
