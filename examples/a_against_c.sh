#!/bin/sh
# Puts an ordinary model beside a frozen one: their text, loss, speed, memory and size.
# Usage: examples/a_against_c.sh MODEL WORK_FOLDER    (it freezes the model)
# Usage: examples/a_against_c.sh A_CHECKPOINT C_CHECKPOINT WORK_FOLDER [--tokenizer FOLDER]
# TEXT names held-out text; by default, it is a part of Python's manual. PROMPT replaces the prompt.
set -eu
[ $# -ge 2 ] || { sed -n 's/^# Usage/Usage/p' "$0" >&2; exit 2; }
if [ $# -eq 2 ]; then
    a=$1 other=$2/frozen work=$2 arm=B name=b
    shift 2
    [ -d "$other" ] || fv freeze "$a" "$other"
else
    a=$1 other=$2 work=$3 arm=C name=c
    shift 3
fi
mkdir -p "$work"

fv-convert "$a" "$work/a.gguf" --arm A --force "$@"
fv-convert "$other" "$work/$name.gguf" --arm $arm --force "$@"
fv verify "$a" "$work/a.gguf" --arm A "$@"
fv verify "$other" "$work/$name.gguf" --arm $arm "$@"
for model in a $name; do
    printf '\n%s.gguf: ' $model
    fv run "$work/$model.gguf" "${PROMPT:-Why is the sky blue?}" -n 60 --temp 0 --verbosity 1 </dev/null
done
python -c 'from pydoc_data.topics import topics; print(ascii(" ".join(topics["execmodel"].split())))' >"$work/manual.txt"
fv eval "$work/a.gguf" "$work/$name.gguf" --data "${TEXT:-$work/manual.txt}" --context 128 --max-tokens 2048
fv build --stock
fv bench "$work/a.gguf" "$work/$name.gguf" --plot "$work/a-against-$name.png"
