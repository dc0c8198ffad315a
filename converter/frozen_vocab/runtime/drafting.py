"""The flags that make `-md MODEL` enough to draft on a CPU."""

from ..formats.gguf_file import GgufFile

# Checking four drafted tokens takes under twice a token's time, so only likely ones are worth drafting.
_DEFAULTS = {"--spec-draft-n-max": "4", "--spec-draft-p-min": "0.6"}


def default_flags(draft: GgufFile) -> dict[str, str]:
    kind = _kind_of(draft)
    return ({"--spec-type": kind} if kind else {}) | (_DEFAULTS if kind == "draft-simple" else {})


def _kind_of(draft: GgufFile) -> str | None:
    """llama.cpp recognises most heads that cannot run alone, but takes a whole model for no draft."""
    if draft.architecture == "eagle3":
        return "draft-eagle3"
    is_whole_model = draft.architecture != "dflash" and any(name.startswith("blk.0.") for name in draft.tensors)
    return "draft-simple" if is_whole_model or draft.metadata.get("split.count", 1) > 1 else None
