"""Bad input gets a short message that names the cause, and leaves no output."""

import argparse
import errno
import json
import re
import sys
from pathlib import Path

import numpy as np
import pytest
import sentencepiece
import torch
from packaging.requirements import Requirement
from safetensors.torch import save_file
from support.commands import fv, refusal
from support.tiny import BITS, DONOR_WIDTH, TINY, TOKENS, byte_level_json, edit_json, tensors_of, write_folder

ADAPTER = "adapter_model.safetensors"
UP = "body.layers.1.mlp.up_proj.weight"


@pytest.fixture
def folder(tmp_path):
    return write_folder(tmp_path / "in", "C")


@pytest.fixture
def refused(tmp_path):
    def convert(source, *flags):
        (tmp_path / "out").mkdir(exist_ok=True)
        message = refusal("convert", source, tmp_path / "out" / "model.gguf", *flags)
        assert not any((tmp_path / "out").iterdir())
        return message

    return convert


DAMAGE = {
    "git lfs pull": lambda data: b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 4\n",
    "HTML page": lambda data: b"\n<!DOCTYPE html><html><body>Sign in</body></html>",
    "is empty": lambda data: b"",
    "cut short": lambda data: data[: len(data) // 2],
}


@pytest.mark.parametrize("cause", DAMAGE)
@pytest.mark.parametrize("name", ["model.safetensors", "step.pt", "config.json", "tokenizer.json", "codes.npz"])
def test_failed_downloads(folder, refused, name, cause):
    torch.save({"model": tensors_of("C"), "arm": "C"}, folder / "step.pt")
    np.savez(folder / "codes.npz", tensors_of("C")["table"])
    (folder / name).write_bytes(DAMAGE[cause]((folder / name).read_bytes()))
    message = refused(folder / name if name == "step.pt" else folder, "--codes", folder / "codes.npz")
    assert name in message
    assert cause in message


def test_a_missing_shard(folder, refused):
    (folder / "model.safetensors").rename(folder / "first.safetensors")
    index = {"weight_map": {"a": "first.safetensors", "b": "second.safetensors"}}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    assert "second.safetensors, which is not in that folder" in refused(folder)


def test_an_adapter(folder, refused, tmp_path):
    save_file({"base_model.model.layers.0.mlp.up_proj.lora_A.weight": torch.ones(2, 64)}, folder / ADAPTER)
    (folder / "adapter_config.json").write_text('{"peft_type": "LORA"}')
    assert "as --base" in refused(folder)
    assert "fv-convert --merge" in refusal("freeze", folder, tmp_path / "b")
    assert "Leaving out the adapter" in fv("convert", folder / "model.safetensors", tmp_path / "base.gguf").stderr
    (folder / "model.safetensors").unlink()
    assert "as --base" in refused(folder)
    assert "as --base" in refused(folder / ADAPTER)


def test_an_old_protobuf_is_not_blamed_on_the_file(tmp_path, refused, monkeypatch):
    folder = write_folder(tmp_path / "in", "C", tokenizer="tokenizer.model")
    monkeypatch.setitem(sys.modules, "sentencepiece.sentencepiece_model_pb2", None)
    monkeypatch.delattr("sentencepiece.sentencepiece_model_pb2", raising=False)
    assert "pip install --upgrade protobuf" in refused(folder)


def test_the_protobuf_that_we_ask_for_runs_sentencepiece():
    source = (Path(sentencepiece.__file__).parent / "sentencepiece_model_pb2.py").read_text()
    (asked,) = map(
        Requirement, re.findall('"(protobuf.*?)"', (Path(__file__).parents[2] / "pyproject.toml").read_text())
    )
    major = int(re.search(r"Protobuf Python Version: (\d+)", source)[1])
    assert f"{major - 1}.999" not in asked.specifier


@pytest.mark.parametrize("error", [OSError(errno.EIO, "Input/output error"), None])
def test_a_failed_read_is_blamed_on_the_input(folder, refused, monkeypatch, error):
    def fromfile(path, dtype, count, **options):
        if not any((folder.parent / "out").iterdir()):
            return read(path, dtype, count, **options)
        if error:
            raise error
        return np.empty(0, dtype)  # the file has shrunk

    read = np.fromfile
    monkeypatch.setattr(np, "fromfile", fromfile)
    assert "model.safetensors cannot be read" in refused(folder)


def test_the_arm_is_never_guessed(tmp_path, refused):
    assert "--arm B" in refused(write_folder(tmp_path / "in", "C", says_arm=False))


@pytest.mark.parametrize(("arm", "claimed"), ["AC", "CA"])
def test_an_impossible_arm(tiny_folder, refused, arm, claimed):
    assert f"cannot be arm {claimed}" in refused(tiny_folder(arm), "--arm", claimed)


@pytest.mark.parametrize(("name", "cure"), [("config.json", "--config"), ("tokenizer.json", "--tokenizer")])
def test_a_missing_neighbour(folder, refused, name, cure):
    (folder / name).unlink()
    assert cure in refused(folder)


def with_one(value, shape=(128, 64)):
    tensor = torch.ones(shape)
    tensor[-1, -1] = value
    return tensor


@pytest.mark.parametrize(
    ("arm", "name", "value", "words"),
    [
        ("C", "table", None, "--codes"),
        ("C", "seal", None, "--prior"),
        ("C", "table", with_one(0, (TOKENS, BITS)), "not all +1 or -1"),
        ("C", "table", torch.ones(TOKENS, BITS + 8), "needs codes of 128 bits"),
        ("C", "seal", torch.full((TOKENS,), -torch.inf), "NaN or infinity"),
        ("C", UP, with_one(torch.nan), "NaN or infinity"),
        ("B", UP, with_one(torch.inf), "NaN or infinity"),
        ("B", UP, with_one(1e8), "--outtype f32"),
        ("C", "inp.weight", with_one(7e4, (64, BITS)), "too large for F16"),
        ("C", UP, torch.ones(64, 128), "has shape [64, 128]"),
        ("C", UP, None, "lacks the tensor"),
        ("C", UP, torch.ones(4096, 1, dtype=torch.uint8), "Undo any quantisation"),
        ("C", "body.layers.0.mlp.up_proj.lora_A.weight", torch.ones(4, 64), "no use for"),
        ("C", "body.layers.0.mlp.up_proj.weight.absmax", torch.ones(4), "no use for"),
        ("C", "body.layers.0.mlp.up_proj.norm.weight", torch.ones(64), "no use for"),
        ("C", "body.layers.2.mlp.up_proj.weight", torch.ones(128, 64), "no use for"),
    ],
)
def test_bad_tensors(tmp_path, refused, arm, name, value, words):
    tensors = {key: tensor for key, tensor in (tensors_of(arm) | {name: value}).items() if tensor is not None}
    message = refused(write_folder(tmp_path / "in", arm, tensors))
    assert words in message
    assert name.removeprefix("body.") in message


def test_a_table_from_another_run(tmp_path, refused):
    tensors, other = tensors_of("C"), tensors_of("C", seed=1)
    np.savez(tmp_path / "t.npz", tensors.pop("table"), other["table_mu"], other["table_W"])
    assert other["table_W"].shape == (DONOR_WIDTH, BITS)
    assert "another run" in refused(write_folder(tmp_path / "in", "C", tensors), "--codes", tmp_path / "t.npz")


@pytest.mark.parametrize("size", [300, 700])
def test_another_models_tokenizer(folder, refused, size):
    (folder / "tokenizer.json").write_text(byte_level_json(size), "utf-8")
    assert "another model" in refused(folder)


def test_duplicate_tokens(folder, refused):
    (folder / "tokenizer.json").write_text(byte_level_json().replace('"Ġthe":', '"Ġa":'), "utf-8")
    assert "duplicate" in refused(folder)


def test_an_unknown_pre_tokenizer(folder, refused):
    steps = [{"type": "Punctuation"}, json.loads(byte_level_json())["pre_tokenizer"]]
    edit_json(folder / "tokenizer.json", pre_tokenizer={"type": "Sequence", "pretokenizers": steps})
    assert "no match for its pre-tokenizer" in refused(folder)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("hidden_activation", "silu"),
        ("attention_bias", True),
        ("final_logit_softcapping", 30.0),
        ("attn_logit_softcapping", 50.0),
        ("rope_scaling", {"rope_type": "dynamic", "factor": 8}),
        ("rope_scaling", {"rope_type": "linear"}),
        ("rope_scaling", {"rope_type": "llama3", "factor": 8, "low_freq_factor": 4, "high_freq_factor": 4}),
        ("rope_parameters", {"full_attention": {"rope_type": "yarn", "factor": 2}}),
        ("use_bidirectional_attention", True),
        ("layer_types", ["full_attention"]),
        ("hidden_size", "wide"),
        ("hidden_size", 10**9),
        ("num_hidden_layers", 10**12),
    ],
)
def test_config_options_are_never_ignored(folder, refused, key, value):
    edit_json(folder / "config.json", **{key: value})
    message = refused(folder)
    assert key in message
    assert "config.json" in message


def test_a_vocabulary_past_the_limit_is_refused_from_its_header(folder, refused):
    tensors = tensors_of("A") | {"model.embed_tokens.weight": torch.ones(1, 1).expand(10**9, TINY.width)}
    torch.save(tensors, folder / "huge.pt")
    assert "past the limit of 4,194,304" in refused(folder / "huge.pt")


def test_a_pickle_that_could_run_code(folder, refused):
    torch.save({"model": tensors_of("C"), "args": argparse.Namespace()}, folder / "step.pt")
    assert "weights_only=True" in refused(folder / "step.pt")


def test_wrong_sources(tmp_path, tiny_gguf, refused):
    assert "does not exist" in refused(tmp_path / "absent.pt")
    assert "already a GGUF" in refused(tiny_gguf("C"))
    assert "holds no .safetensors" in refused(tmp_path)


def test_commands_that_take_a_gguf_name_a_wrong_file(folder, tiny_gguf):
    assert "not a GGUF" in refusal("run", folder / "config.json")
    for command in ("inspect", "bench"):
        assert "not a GGUF" in refusal(command, folder / "model.safetensors")
    (folder / "cut.gguf").write_bytes(tiny_gguf("C").read_bytes()[:-999])
    assert "cut short" in refusal("inspect", folder / "cut.gguf")


@pytest.mark.parametrize("command", ["inspect", "run", "index"])
def test_another_projects_tensor_type(tiny_gguf, tmp_path, command):
    data, name = tiny_gguf("A").read_bytes(), b"blk.1.ffn_up.weight"
    at = data.index(name) + len(name) + 4 + 2 * 8
    (tmp_path / "theirs.gguf").write_bytes(data[:at] + (36).to_bytes(4, "little") + data[at + 4 :])
    assert "bitnet.cpp's I2_S" in refusal(command, tmp_path / "theirs.gguf")


def test_a_model_that_is_not_causal(folder, refused):
    edit_json(folder / "config.json", is_causal=False)
    assert "is_causal = False is not supported" in refused(folder)


@pytest.mark.slow
def test_a_family_that_nobody_converts(folder, refused):
    edit_json(folder / "config.json", model_type="unheard_of")
    assert "unheard_of is not supported" in refused(folder)


def test_a_model_that_sentence_transformers_pools(folder, refused, tmp_path):
    (folder / "modules.json").write_text('[{"path": "1_Pooling", "type": "sentence_transformers.models.Pooling"}]')
    assert "sentence-transformers pools" in refusal("freeze", folder, tmp_path / "b")
    (folder / "modules.json").write_text('[{"path": "", "type": "sentence_transformers.models.LayerNorm"}]')
    assert "LayerNorm module, which llama.cpp would leave out" in refused(folder)
