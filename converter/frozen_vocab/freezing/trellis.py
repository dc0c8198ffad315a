"""Rounds rows along a trellis of four states. It has twice the levels that its bits could name, and a path chooses
which half each value may take, which saves a sixth of a bit a weight."""

import numpy as np

from ..formats.residuals import CHAIN, MOST_DEPTH
from ..formats.types import Array

# Half the distance between levels that suits a unit Gaussian best, at each depth.
_STEPS = np.array([0, 0.41, 0.242, 0.147, 0.085, 0.048, 0.0262], np.float32)


def encode(rows: Array, depths: Array) -> tuple[Array, Array]:
    """The rows' planes, as bits, and the odd levels that those stand for."""
    count, width = rows.shape
    steps = np.sqrt(np.vecdot(rows, rows) / width) * _STEPS[depths]
    half = (2.0**depths).astype(np.float32)[:, None]
    wanted = rows / np.maximum(2 * steps, 1e-30)[:, None] + (half - 0.5)

    # [place in the chain, row, chain]
    wanted = np.ascontiguousarray(wanted.reshape(count, 8, -1, 4).transpose(3, 1, 0, 2)).reshape(CHAIN, count, -1)
    path, subsets = _best_path(wanted, half / 2 - 1)
    upper = np.rint((wanted - subsets) / 4).clip(0, half / 2 - 1).astype(np.uint8)

    levels = (subsets + 4 * upper).reshape(4, 8, count, -1).transpose(2, 1, 3, 0).reshape(count, width)
    bits = (path + 2 * upper).transpose(1, 2, 0).reshape(count, width)
    row, plane = np.nonzero(np.arange(MOST_DEPTH) < depths[:, None])
    return bits[row] >> plane.astype(np.uint8)[:, None] & 1, 2 * (levels - half) + 1


def _best_path(wanted: Array, most_upper: Array) -> tuple[Array, Array]:
    """Viterbi's search. A state is the path's last bit, doubled, and the one before. Also gives each level modulo 4."""
    costs = [np.full(wanted.shape[1:], np.inf if state else 0, np.float32) for state in range(4)]
    choices = np.zeros(wanted.shape, np.uint8)
    most = np.ascontiguousarray(np.broadcast_to(most_upper, wanted.shape[1:]))
    for values, chosen in zip(wanted / 4, choices, strict=True):
        errors = [
            np.square(x - np.minimum(np.maximum(np.rint(x), 0), most)) for x in (values - s / 4 for s in range(4))
        ]
        following = []
        for state in range(4):
            bit, before = divmod(state, 2)
            ways = [costs[2 * before + earlier] + errors[before + 2 * (bit ^ earlier)] for earlier in (0, 1)]
            chosen += (ways[1] < ways[0]).view(np.uint8) * np.uint8(1 << state)
            following.append(np.minimum(*ways))
        costs = following

    path, subsets = np.empty_like(choices), np.empty_like(choices)
    states = np.argmin(costs, axis=0).astype(np.uint8)
    for place in reversed(range(CHAIN)):
        path[place], before, earlier = states >> 1, states & 1, choices[place] >> states & 1
        subsets[place] = before + 2 * (path[place] ^ earlier)
        states = 2 * before + earlier
    return path, subsets
