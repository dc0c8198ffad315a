#!/bin/sh
# An indexed model against its plain self on each text, token by token, as llama-perplexity measures it.
# Usage: examples/index_quality.sh MODEL.gguf TEXT...
# A text needs 2 x CONTEXT tokens. CHUNKS stretches of that length are run, and the second half of each is scored.
set -eu
model=${1:?give an indexed model and some texts}
shift
tools=$(fv build)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

perplexity() {
    "$tools/llama-perplexity" -m "$model" -b 1 -c "${CONTEXT:-256}" --kl-divergence-base "$work/logits" "$@" \
        >"$work/log" 2>&1 || { tail "$work/log" >&2; exit 1; }
}
figure() { sed -n "s/.*$1: *\([-0-9.]*\).*/\1/p" "$work/log"; }

printf '%-16s %-16s %s\n' "same top, %" "mean KL, nats" text
for text; do
    (export FV_INDEX=off; perplexity -f "$text" --chunks "${CHUNKS:-4}")
    perplexity --kl-divergence
    grep -q "code index: using" "$work/log" || { echo "$model has no index that fits." >&2; exit 1; }
    [ -n "$(figure "Same top p")" ] || { echo "$text is too short to score." >&2; exit 1; }
    printf '%-16s %-16s %s\n' "$(figure "Same top p")" "$(figure "Mean *KLD")" "$text"
done
