"""Makes a model's index on request, and says when one would be worth making."""

import os
from pathlib import Path

from ..formats import index_file
from ..formats.model_names import open_gguf
from ..indexing.places import own_index
from ..indexing.saving import expected_saving
from ..progress import log

MAKE_FLAG = "--index"
_LARGE_SAVING = 0.2


def arrange_index(model: Path, chosen: str, makes: bool, is_draft: bool) -> None:
    variable = os.environ.get("FV_INDEX")
    if chosen or variable == "off" or (variable and not is_draft) or os.environ.get("FV_KERNEL") == "ggml":
        return
    shards = open_gguf(model)
    if makes:
        from ..indexing.make import index

        if not expected_saving(shards):
            log.info("An index would save %s nothing, so none is made.", shards[0].path.name)
        elif not (path := own_index(shards)) or not index_file.belongs_to(path, shards[0]):
            report = index(shards[0].path)
            log.info(
                "Wrote %s. It gave the same top token %.1f%% of the time.", report.path, 100 * report.same_top_token
            )
    elif not own_index(shards) and (saving := expected_saving(shards) or 0) >= _LARGE_SAVING:
        log.info(
            "An index would save %.0f%% of what this model reads for each token. Add %s to make one; it is kept.",
            100 * saving,
            MAKE_FLAG,
        )
