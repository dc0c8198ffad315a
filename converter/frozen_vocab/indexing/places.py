"""Where a model's index lies: beside it, or in our cache where it would not last there."""

import os
from collections.abc import Sequence
from pathlib import Path

from ..building.source import cache_path
from ..formats.gguf_file import GgufFile
from ..formats.index_file import SUFFIX, beside, fingerprint


def place_for_index(shards: Sequence[GgufFile]) -> Path:
    if _lasts_beside(shards[0].path):
        return beside(shards[0].path)
    kept_folder().mkdir(parents=True, exist_ok=True)
    return _kept(shards)


def kept_folder() -> Path:
    return cache_path() / "indexes"


def _kept(shards: Sequence[GgufFile]) -> Path:
    """The name spares reading the whole head. The runtime checks that before it uses the file."""
    return kept_folder() / f"{fingerprint(shards, None):016x}{SUFFIX}"


def _lasts_beside(model: Path) -> bool:
    """Ollama and the Hub prune their blobs, and each commit to a repository gets a new snapshot."""
    folder = model.absolute().parent
    return folder.name != "blobs" and not _is_in_snapshot(model) and os.access(folder, os.W_OK)


def _is_in_snapshot(model: Path) -> bool:
    return any(up.name == "snapshots" and up.parent.name.startswith("models--") for up in model.absolute().parents)
