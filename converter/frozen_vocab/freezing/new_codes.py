"""Codes for new tokens of a model whose codes were fitted."""

from collections.abc import Iterable

import numpy as np
import torch

from ..checkpoint.model import INPUT_MAP, OUTPUT_MAP, Checkpoint
from ..formats.types import Array
from .search import CodeSearch, pack_codes

_EXPECTED_ERROR = 0.05  # as a share of a row's energy


def nearest_codes(checkpoint: Checkpoint, blends: Iterable[Array]) -> Array:
    """The packed codes that both maps take closest to where they take these real-valued ones."""
    maps = checkpoint.weights[INPUT_MAP].array().T, checkpoint.weights[OUTPUT_MAP].array()
    code_map = torch.from_numpy(np.concatenate([each[:-1] / np.linalg.norm(each[:-1]) for each in maps], 1))
    search, parts = CodeSearch(code_map, _EXPECTED_ERROR / len(maps[0].T)), []
    for blend in blends:
        targets = torch.from_numpy(blend[:, :-1].astype(np.float32)) @ code_map
        parts.append(pack_codes(search.improve(search.first_guess(targets), targets, sweeps=2)))
    return np.concatenate(parts)
