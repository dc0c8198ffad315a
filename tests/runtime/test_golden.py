"""Files that released versions wrote still give the same model."""

from pathlib import Path

import numpy as np
import pytest
from frozen_vocab import inspect, read_tensor
from frozen_vocab.formats.gguf_file import GgufFile
from support.agreement import LIMITS, llama_logits, reference_logits, rms_error, trained_form_logits
from support.commands import fv, run

GOLDEN = Path(__file__).parents[1] / "golden" / "1"
LOGITS = np.load(GOLDEN / "logits.npz")


@pytest.mark.parametrize("name", ["A", "B", "C-2bit", "C-1.6bit"])
def test_a_gguf_gives_its_logits(name):
    path, arm = GOLDEN / f"{name}.gguf", name[0]
    assert inspect(path).arm == arm
    assert LOGITS[arm].std() > 1.5
    assert rms_error(llama_logits(path, LOGITS["tokens"]), LOGITS[arm]) <= LIMITS[arm]


@pytest.mark.parametrize("logits_of", [reference_logits, trained_form_logits])
def test_the_checkpoint_gives_its_logits(logits_of):
    """The same arithmetic made them, and so briefly trained a body moves them by less than llama.cpp's limit."""
    assert rms_error(logits_of(GOLDEN / "checkpoint", LOGITS["tokens"]), LOGITS["C"]) <= 0.002


@pytest.mark.parametrize("name", ["bitnet", "gemma3"])
def test_an_fv_model_gives_its_logits(name):
    folder = GOLDEN.with_name("fv-model-1")
    logits, info = np.load(folder / "logits.npz"), inspect(folder / f"{name}.gguf")
    assert (info.architecture, info.family) == ("fv-model", name)
    found = llama_logits(info.path, logits["tokens"])
    assert rms_error(found, logits[name]) <= LIMITS["C" if info.body == "ternary" else "A"]


@pytest.mark.parametrize("name", ["gemma3-C", "llama-C", "qwen3-B", "bitnet"])
@pytest.mark.parametrize(("release", "version"), [("90cf033", 1), ("2", 2)])
def test_each_family_gives_its_logits_and_a_copy_does_too(tools, tmp_path, release, version, name):
    """llama-quantize writes its copy in the present format."""
    folder = GOLDEN.with_name(release)
    logits, info = np.load(folder / "logits.npz"), inspect(folder / f"{name}.gguf")
    assert (info.format_version, info.family) == (version, name.split("-")[0])
    found = llama_logits(info.path, logits["tokens"])
    assert rms_error(found, logits[name]) <= LIMITS["C" if info.body == "ternary" else "B"]
    run(tools / "llama-quantize", info.path, tmp_path / "copy.gguf", "COPY")
    assert inspect(tmp_path / "copy.gguf").architecture == info.family
    assert np.array_equal(llama_logits(tmp_path / "copy.gguf", logits["tokens"]), found)


@pytest.mark.parametrize("ternary", ["2bit", "1.6bit"])
def test_the_bytes_under_our_type_ids_are_unchanged(tmp_path, ternary):
    fv("convert", GOLDEN / "checkpoint", tmp_path / "c.gguf", "--ternary", ternary, "--codes", GOLDEN / "table.npz")
    old, new = GgufFile(GOLDEN / f"C-{ternary}.gguf"), GgufFile(tmp_path / "c.gguf")
    for name, tensor in old.tensors.items():
        if name.endswith("attn_q_norm.weight"):
            continue  # an f32 tensor, into which version 2 folds the attention scale
        assert (new.tensors[name].type, new.data(name).tobytes()) == (tensor.type, old.data(name).tobytes()), name
        assert np.array_equal(read_tensor(old.path, name), read_tensor(GOLDEN / "C-2bit.gguf", name))
