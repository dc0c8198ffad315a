"""Checkpoints with transformers' `bitnet` quantization_config: what is read, and what is refused."""

import json

import numpy as np
import pytest
import torch
from frozen_vocab import convert, read_tensor
from safetensors.torch import load_file, save_file
from support.commands import refusal
from support.pretrained import FORMS, write_pretrained
from support.tiny import edit_json
from transformers.integrations.bitnet import unpack_weights

UP = "model.layers.1.mlp.up_proj.weight"


@pytest.mark.parametrize("ternary", ["2bit", "1.6bit"])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_matrix(tmp_path, form, ternary):
    """It is tall enough for a chunk to cross from one band of packed rows to the next."""
    master = load_file(write_pretrained(tmp_path / "a", "bitnet", intermediate_size=5000) / "model.safetensors")[UP]
    scale = master.abs().mean()
    folder = write_pretrained(tmp_path / "b", "bitnet", form, intermediate_size=5000)
    convert(folder, tmp_path / "out.gguf", ternary=ternary)
    wanted = ((master / scale).round().clamp(-1, 1) * scale).numpy()
    assert np.allclose(read_tensor(tmp_path / "out.gguf", "blk.1.ffn_up.weight"), wanted, rtol=1e-6, atol=0)


def test_signs_that_were_saved_unpacked(tmp_path):
    """The multiplying class holds them so once loaded."""

    def unpacked(tensors):
        with torch.compiler.set_stance("force_eager"):
            return {n: unpack_weights(t, torch.bfloat16) if t.dtype == torch.uint8 else t for n, t in tensors.items()}

    for name, change in [("a", dict), ("b", unpacked)]:
        convert(write_pretrained(tmp_path / name / "model", "llama", "multiplying", change), tmp_path / name / "out")
    assert (tmp_path / "a/out").read_bytes() == (tmp_path / "b/out").read_bytes()


@pytest.mark.parametrize(
    ("form", "name", "value", "words"),
    [
        ("dividing", UP, torch.full((32, 64), 0b11_01_01_01, dtype=torch.uint8), "the digit 3"),
        ("dividing", UP, torch.ones(128, 64, dtype=torch.uint8), "has shape [128, 64]"),
        ("dividing", UP, torch.ones(128, 64), "calls for packed uint8"),
        ("multiplying", UP, torch.arange(128.0 * 64).view(128, 64), "more than three values"),
        ("master", UP, torch.ones(32, 64, dtype=torch.uint8), "is packed"),
        ("master", f"{UP}_scale", torch.ones(1), "no use for"),
        ("dividing", f"{UP}_scale", None, "lacks the tensor"),
        ("dividing", f"{UP}_scale", torch.zeros(1), "positive scale"),
        ("multiplying", f"{UP}_scale", torch.full((1,), torch.nan), "NaN"),
        ("multiplying", f"{UP}_scale", torch.ones(128), "has shape [128]"),
    ],
)
def test_tensors_that_do_not_fit_the_config(tmp_path, form, name, value, words):
    file = write_pretrained(tmp_path / "in", "bitnet", form) / "model.safetensors"
    save_file({n: t for n, t in (load_file(file) | {name: value}).items() if t is not None}, file)
    message = refusal("convert", file, tmp_path / "out.gguf")
    assert words in message
    assert name.removeprefix("model.") in message
    assert not (tmp_path / "out.gguf").exists()


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("use_rms_norm", True),
        ("quant_method", "gptq"),
        ("linear_class", "other"),
        ("quantization_mode", "other"),
        ("modules_to_not_convert", []),
        ("modules_to_not_convert", ["lm_head", "model.layers.0.mlp.up_proj"]),
    ],
)
def test_options_are_never_ignored(tmp_path, key, value):
    config = write_pretrained(tmp_path, "llama", "dividing") / "config.json"
    edit_json(config, quantization_config=json.loads(config.read_text())["quantization_config"] | {key: value})
    assert key in refusal("convert", tmp_path, tmp_path / "out.gguf")


def test_packed_weights_whose_config_does_not_say_so(tmp_path):
    edit_json(write_pretrained(tmp_path, "llama", "dividing") / "config.json", quantization_config=None)
    assert "quantization_config" in refusal("convert", tmp_path, tmp_path / "out.gguf")


@pytest.mark.parametrize("arm", "AC")
def test_it_is_no_arm(tmp_path, arm):
    folder = write_pretrained(tmp_path, "bitnet", "master")
    assert f"cannot be arm {arm}" in refusal("convert", folder, tmp_path / "out.gguf", "--arm", arm)
