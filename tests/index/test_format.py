"""An index of version 1 still fits its model, and the runtime reads it as docs/format.md says."""

from pathlib import Path

import numpy as np
import pytest
from frozen_vocab import inspect
from frozen_vocab.formats.gguf_file import GgufFile
from support.indexed import logits_of
from support.ordinary import tensors_of, write_model

GOLDEN = Path(__file__).parents[1] / "golden" / "index-1" / "seeded.gguf.index"
WIDTH, TOKENS = 72, 4000


def weights():
    """On a grid that 16-bit floats hold exactly. The golden index fits these bytes only."""
    return {name: np.round(values * 64) / 64 for name, values in tensors_of("llama", WIDTH, TOKENS).items()}


@pytest.fixture
def model(tmp_path):
    return write_model(tmp_path / "seeded.gguf", tensors=weights())


def test_it_fits(model, monkeypatch):
    monkeypatch.setenv("FV_INDEX", str(GOLDEN))
    assert inspect(model).index.fits


def test_the_estimates_follow_the_specification(model):
    file = GgufFile(GOLDEN)
    bits = file.value("code_bits")
    prior, mean_state, mean_row, constants = (
        file.data(name).view("<f4") for name in ("prior", "mean_state", "mean_row", "constants")
    )
    scale, spread, state_map = (file.data(name).view("<f2").astype(float) for name in ("scale", "spread", "map"))
    token, byte = np.ogrid[: len(prior), : bits // 8]
    places = token // 64 * bits * 8 + byte * 64 + token % 16 * 4 + token % 64 // 16
    signs = np.unpackbits(file.data("codes")[places], axis=1) * 2.0 - 1

    for plain, found in zip(logits_of(model, [1, 900, 77]), logits_of(model, [1, 900, 77], GOLDEN), strict=True):
        x = np.linalg.lstsq(weights()["output.weight"], plain)[0] - mean_state
        query = state_map.reshape(bits, -1)[:, :WIDTH] @ x * constants[0] / bits**0.5
        estimates = prior + mean_row @ x + scale * (signs @ query)
        is_estimate = found != plain
        assert is_estimate.mean() > 0.5
        assert found[is_estimate] == pytest.approx((estimates + 0.4 * spread)[:TOKENS][is_estimate], abs=0.05)
