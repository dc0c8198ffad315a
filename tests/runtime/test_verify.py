"""`fv verify` passes a faithful file, and fails one that differs from its source in any way."""

import ast
import json
from dataclasses import replace
from pathlib import Path

import frozen_vocab
import numpy as np
import pytest
import torch
from frozen_vocab import convert, verify
from frozen_vocab.checkpoint import load
from support import real
from support.commands import attempt, fv
from support.gguf_edit import edited
from support.pretrained import write_pretrained
from support.tiny import TOKENS, edit_json, sentencepiece_model, tensors_of, write_folder

TEMPLATE = "{{ bos_token }}{% for m in messages %}<turn>{{ m.role }} {{ m.content }}{{ eos_token }}{% endfor %}"


@pytest.mark.parametrize(
    ("arm", "outtype"),
    [("A", "f16"), ("A", "q8_0"), ("B", "q8_0"), ("B", "q4_0"), ("B", "bf16"), ("B", "f32"), ("C", "q8_0")],
)
def test_a_faithful_file(tiny_folder, tiny_gguf, arm, outtype):
    report = json.loads(fv("verify", tiny_folder(arm), tiny_gguf(arm, outtype), "--json").stdout)
    assert report["agrees"]
    assert [run["mode"] for run in report["runs"]] == ["prefill", "token by token"]
    assert report["runs"][0]["loss"] == pytest.approx(report["reference_loss"], abs=0.05)


@pytest.mark.parametrize("arm", "ABC")
def test_one_other_matrix(tmp_path, tiny_gguf, arm):
    tensors = tensors_of(arm)
    tensors[next(name for name in tensors if "1.mlp.down" in name)].neg_()
    result = attempt("verify", write_folder(tmp_path, arm, tensors), tiny_gguf(arm))
    assert result.exit_code == 1
    assert "DISAGREE" in result.stdout


@pytest.mark.parametrize("arm", "AB")
def test_sources_that_transformers_cannot_open_itself(tmp_path, tiny_folder, tiny_gguf, arm):
    tensors, flags = tensors_of(arm), {"config": tiny_folder(arm), "tokenizer": tiny_folder(arm), "arm": arm}
    if arm == "B":
        np.savez(
            tmp_path / "t.npz",
            np.packbits(tensors.pop("table").numpy() > 0, axis=1),
            tensors["table_W"],
            tensors["table_mu"],
        )
        np.save(tmp_path / "p.npy", tensors.pop("seal"))
        flags |= {"codes": tmp_path / "t.npz", "prior": tmp_path / "p.npy"}
    torch.save({"model": {f"_orig_mod.{name}": value for name, value in tensors.items()}}, tmp_path / "step.pt")
    assert verify(tmp_path / "step.pt", tiny_gguf(arm), **flags).agrees


@pytest.mark.parametrize("arm", "AB")
def test_a_misread_config_is_caught(tmp_path, tiny_folder, monkeypatch, arm):
    parse = load.parse_config
    monkeypatch.setattr(load, "parse_config", lambda *arguments: replace(parse(*arguments), window=5))
    convert(tiny_folder(arm), tmp_path / "out.gguf", outtype="f16")
    assert not verify(tiny_folder(arm), tmp_path / "out.gguf").agrees


def test_the_reference_imports_none_of_our_readers():
    trees = [ast.parse(path.read_text()) for path in (Path(frozen_vocab.__file__).parent / "reference").glob("*.py")]
    imports = [node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)]
    assert {node.module for node in imports if node.level > 1} == {"errors", "location"}


@pytest.fixture(scope="module")
def chat_model(tmp_path_factory):
    folder = write_pretrained(tmp_path_factory.mktemp("chat"), "llama", vocab_size=TOKENS + 1, eos_token_id=[2, 40])
    (folder / "tokenizer.json").unlink()
    (folder / "tokenizer.model").write_bytes(sentencepiece_model(add_dummy_prefix=True))
    (folder / "added_tokens.json").write_text(json.dumps({"<turn>": TOKENS}))
    settings = {"tokenizer_class": "LlamaTokenizer", "add_bos_token": True, "add_eos_token": True}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings | {"chat_template": TEMPLATE}))
    convert(folder, folder / "model.gguf", outtype="f16")
    return folder / "model.gguf"


def test_a_chat_model(chat_model):
    result = verify(chat_model.parent, chat_model, tokens=20)
    assert (result.agrees, result.warnings) == (True, ())


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"ggml.add_bos_token": False}, "splits text differently"),
        ({"ggml.metaspace.prepend_scheme": "always"}, "splits text differently"),
        ({"ggml.scores": [float(i) for i in range(TOKENS + 1)]}, "splits text differently"),
        ({"ggml.eos_token_id": 1}, "EOS is token 1"),
        ({"ggml.end_token_ids": [2], "ggml.eot_token_id": None}, "source stops generating at tokens [40]"),
        ({"ggml.end_token_ids": [2, 40, 300]}, "GGUF stops generating at tokens [300]"),
        ({"chat_template": TEMPLATE.replace("}} {{", "}}: {{")}, "frames a chat differently"),
        ({"chat_template": None}, "frames a chat differently"),
    ],
)
def test_a_tokenizer_that_differs(chat_model, tmp_path, keys, words):
    keys = {f"tokenizer.{key}": value for key, value in keys.items()}
    result = verify(chat_model.parent, edited(chat_model, tmp_path / "other.gguf", keys), tokens=20)
    assert not result.agrees
    assert words in " ".join(result.warnings)


def test_an_entirely_different_tokenizer(tmp_path, tiny_folder):
    other = write_folder(tmp_path, "C", tokenizer="tokenizer.model")
    edit_json(other / "config.json", eos_token_id=2)
    convert(other, tmp_path / "other.gguf")
    assert verify(other, tmp_path / "other.gguf").agrees
    assert attempt("verify", tiny_folder("C"), tmp_path / "other.gguf").exit_code == 1


@pytest.mark.slow
@pytest.mark.parametrize("name", ["smollm", "gemma"])
def test_real_models(real_gguf, name):
    result = verify(getattr(real, name)(), real_gguf(name), tokens=40)
    assert result.agrees, result.warnings
