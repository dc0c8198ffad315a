"""Files that released versions wrote still give the same model."""

from pathlib import Path

import numpy as np
import pytest
from frozen_vocab import inspect, read_tensor
from frozen_vocab.formats.gguf_file import GgufFile
from support.agreement import LIMITS, llama_logits, reference_logits, rms_error
from support.commands import fv

GOLDEN = Path(__file__).parents[1] / "golden" / "1"
LOGITS = np.load(GOLDEN / "logits.npz")


@pytest.mark.parametrize("name", ["A", "B", "C-2bit", "C-1.6bit"])
def test_a_gguf_gives_its_logits(name):
    path, arm = GOLDEN / f"{name}.gguf", name[0]
    assert inspect(path).arm == arm
    assert LOGITS[arm].std() > 1.5
    assert rms_error(llama_logits(path, LOGITS["tokens"]), LOGITS[arm]) <= LIMITS[arm]


def test_the_checkpoint_gives_its_logits():
    assert rms_error(reference_logits(GOLDEN / "checkpoint", LOGITS["tokens"]), LOGITS["C"]) <= LIMITS["C"]


@pytest.mark.parametrize("ternary", ["2bit", "1.6bit"])
def test_the_bytes_under_our_type_ids_are_unchanged(tmp_path, ternary):
    fv("convert", GOLDEN / "checkpoint", tmp_path / "c.gguf", "--ternary", ternary, "--codes", GOLDEN / "table.npz")
    old, new = GgufFile(GOLDEN / f"C-{ternary}.gguf"), GgufFile(tmp_path / "c.gguf")
    for name, tensor in old.tensors.items():
        assert (new.tensors[name].type, new.data(name).tobytes()) == (tensor.type, old.data(name).tobytes()), name
        assert np.array_equal(read_tensor(old.path, name), read_tensor(GOLDEN / "C-2bit.gguf", name))
