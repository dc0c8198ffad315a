#!/bin/sh
# Converts an arm A and an arm C, checks both, and compares their speed.
# Usage: examples/a_against_c.sh A_CHECKPOINT C_CHECKPOINT WORK_FOLDER [--tokenizer FOLDER]
set -eu
[ $# -ge 3 ] || { sed -n 's/^# Usage/Usage/p' "$0" >&2; exit 2; }
a=$1 c=$2 work=$3
shift 3
mkdir -p "$work"

fv-convert "$a" "$work/a.gguf" --arm A --force "$@"
fv-convert "$c" "$work/c.gguf" --arm C --force "$@"
fv verify "$a" "$work/a.gguf" --arm A "$@"
fv verify "$c" "$work/c.gguf" --arm C "$@"
fv build --stock
fv bench "$work/a.gguf" "$work/c.gguf" --plot "$work/a-against-c.png"
