"""Makes a model's index on request."""

import os
from pathlib import Path

from ..progress import log
from .report import runtime_report

MAKE_FLAG = "--index"


def make_index_if_needed(tools: Path, model: Path, chosen: str, is_draft: bool) -> None:
    """`chosen` is what the user's settings name as this model's index."""
    variable = os.environ.get("FV_INDEX")
    if chosen or variable == "off" or (variable and not is_draft) or os.environ.get("FV_KERNEL") == "ggml":
        log.warning("%s makes nothing, since FV_INDEX, FV_KERNEL or --code-index has made the choice.", MAKE_FLAG)
        return
    found = runtime_report(tools, model, "auto")["index"]
    if not found["saving"]:
        log.info("An index would save %s nothing, so none is made.", model.name)
    elif not found["is_own"]:
        from ..indexing.make import index

        report = index(model)
        log.info("Wrote %s. It gave the same top token %.1f%% of the time.", report.path, 100 * report.same_top_token)
        for warning in report.warnings:
            log.warning("%s", warning)
