"""Finds a model's index for a tool, makes it on request, and says when one would be worth making."""

import os
from collections.abc import Sequence

from ..formats import index_file
from ..formats.gguf_file import GgufFile
from ..indexing.places import is_kept, own_index
from ..indexing.saving import expected_saving
from ..progress import log
from .flags import Flags

MAKE_FLAG = "--index"
_LARGE_SAVING = 0.2


def arrange_index(flags: Flags, shards: Sequence[GgufFile], option: str) -> None:
    """`option` is the tool's flag for this model's index."""
    is_target, chosen = option == "--code-index", os.environ.get("FV_INDEX")
    if flags.has(option) or chosen == "off" or (chosen and is_target) or os.environ.get("FV_KERNEL") == "ggml":
        if MAKE_FLAG in flags.own:
            log.warning("%s makes nothing, since FV_INDEX, FV_KERNEL or %s has made the choice.", MAKE_FLAG, option)
        return
    if MAKE_FLAG in flags.own:
        _make_if_needed(shards)
    if path := own_index(shards):
        # Naming an index would overrule its failed check.
        if is_kept(path):
            flags.add(option, path if index_file.passed_its_check(path) else "off")
    elif (saving := expected_saving(shards) or 0) >= _LARGE_SAVING and not flags.has("--embeddings", "--lora"):
        log.info(
            "An index would save %.0f%% of what %s reads for each token. Add %s to make one; it is kept.",
            100 * saving,
            "this model" if is_target else "the draft model",
            MAKE_FLAG,
        )


def _make_if_needed(shards: Sequence[GgufFile]) -> None:
    from ..indexing.make import index

    if not expected_saving(shards):
        log.info("An index would save %s nothing, so none is made.", shards[0].path.name)
    elif not (path := own_index(shards)) or not index_file.belongs_to(path, shards[0]):
        report = index(shards[0].path)
        log.info("Wrote %s. It gave the same top token %.1f%% of the time.", report.path, 100 * report.same_top_token)
        for warning in report.warnings:
            log.warning("%s", warning)
