"""However a checkpoint was saved, it gives the tensors of a clean one, in the same order."""

import json
import os
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from frozen_vocab import inspect, read_tensor
from frozen_vocab.formats.gguf_file import GgufFile
from safetensors.torch import save_file
from support.commands import FV, fv, run
from support.tiny import TINY, TOKENS, edit_json, tensors_of, write_folder


def contents(path):
    file = GgufFile(path)
    keys = {key: value for key, value in file.metadata.items() if key != "general.name"}
    return keys, [(name, tensor, file.data(name).tobytes()) for name, tensor in file.tensors.items()]


@pytest.fixture
def is_clean(tmp_path, tiny_gguf):
    def check(arm, source, *flags):
        fv("convert", source, tmp_path / "out.gguf", "--outtype", "f16", *flags)
        return contents(tmp_path / "out.gguf") == contents(tiny_gguf(arm))

    return check


@pytest.fixture
def bare(tmp_path):
    """A config and a tokenizer, with no weights."""
    folder = write_folder(tmp_path / "bare", "C")
    (folder / "model.safetensors").unlink()
    return folder


def packed(table):
    return np.packbits(table.numpy() > 0, axis=1)


@pytest.mark.parametrize("arm", "ABC")
@pytest.mark.parametrize("name", ["model.safetensors", "мой 模型 (1).safetensors", "weights.dat"])
def test_any_file_name_needs_no_flags(tmp_path, is_clean, arm, name):
    folder = write_folder(tmp_path / "a földer $HOME", arm)
    assert is_clean(arm, (folder / "model.safetensors").rename(folder / name))


def test_shards_with_any_names(bare, is_clean):
    tensors = tensors_of("C")
    shard_of = {name: ["z last.safetensors", "a.safetensors"][i % 2] for i, name in enumerate(reversed(tensors))}
    for shard in set(shard_of.values()):
        save_file({name: tensors[name] for name in tensors if shard_of[name] == shard}, bare / shard, {"arm": "C"})
    (bare / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shard_of}))
    assert is_clean("C", bare)


def write_shards(folder, tensors):
    names = {name: f"model-0000{1 + i % 2}-of-00002.safetensors" for i, name in enumerate(tensors)}
    for shard in set(names.values()):
        save_file({name: tensors[name] for name in tensors if names[name] == shard}, folder / shard)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": names}))


@pytest.mark.parametrize("shards_remain", [True, False])
def test_one_file_wins_over_older_shards(tmp_path, is_clean, shards_remain):
    write_shards(folder := write_folder(tmp_path / "in", "A"), tensors_of("A", seed=1))
    for shard in () if shards_remain else folder.glob("model-*"):
        shard.unlink()
    assert is_clean("A", folder)


def test_the_file_that_the_config_names(tmp_path, is_clean):
    folder = write_folder(tmp_path / "in", "A", tensors_of("A", seed=1))
    save_file(tensors_of("A"), folder / "other.safetensors")
    edit_json(folder / "config.json", transformers_weights="other.safetensors")
    assert is_clean("A", folder)


@pytest.mark.parametrize("name", ["pytorch_model.bin", "weights.pt", "model.safetensors"])
def test_a_torch_archive_in_a_trainers_folder(bare, is_clean, name):
    torch.save(tensors_of("A"), bare / "archive")
    (bare / "archive").rename(bare / name)
    for other in ("rng_state_0.pth", "rng_state_1.pth", "optimizer.pt", "scheduler.pt", "training_args.bin"):
        torch.save({"cpu": torch.get_rng_state()}, bare / other)
    (bare / "model.safetensors.index.json").write_text('{"weight_map": {"a": "model-00001-of-00002.safetensors"}}')
    assert is_clean("A", bare)


@pytest.mark.parametrize("key", ["model", "state_dict"])
@pytest.mark.parametrize("zipped", [True, False])
def test_training_state(bare, is_clean, key, zipped):
    optimizer = {"state": {0: {"exp_avg": torch.ones(3)}}, "param_groups": [{"lr": 0.1}]}
    saved = {key: tensors_of("C"), "optimizer": optimizer, "step": 7820, "arm": "C", "tag": "run"}
    torch.save(saved, bare / "step_07820.pt", _use_new_zipfile_serialization=zipped)
    assert is_clean("C", bare / "step_07820.pt")


@pytest.mark.parametrize("arm", "AC")
@pytest.mark.parametrize("outer", ["", "_orig_mod.", "module._orig_mod.", "_orig_mod.module."])
@pytest.mark.parametrize("inner", ["", "model.", "body."])
def test_prefixes(tmp_path, is_clean, arm, outer, inner):
    old = "model." if arm == "A" else "body."
    tensors = {outer + name.replace(old, inner, 1): value for name, value in tensors_of(arm).items()}
    assert is_clean(arm, write_folder(tmp_path / "in", arm, tensors))


TABLE_FORMS = {
    "f32": torch.Tensor.float,
    "bf16": torch.Tensor.bfloat16,
    "int8": torch.Tensor.clone,
    "bool": lambda table: table > 0,
    "packed": lambda table: torch.from_numpy(packed(table)),
}


@pytest.mark.parametrize("form", TABLE_FORMS)
@pytest.mark.parametrize("inside", [True, False])
def test_table_forms(tmp_path, is_clean, form, inside):
    tensors = tensors_of("B")
    table = {"table": TABLE_FORMS[form](tensors.pop("table"))}
    save_file(table, tmp_path / "codes.safetensors")
    folder = write_folder(tmp_path / "in", "B", tensors | table if inside else tensors)
    assert is_clean("B", folder, *([] if inside else ["--codes", tmp_path / "codes.safetensors"]))


@pytest.mark.parametrize("by_flags", [True, False])
def test_table_and_prior_of_a_release(tmp_path, is_clean, by_flags):
    tensors, tables = tensors_of("B"), tmp_path / ("elsewhere" if by_flags else "tables")
    tables.mkdir()
    np.savez(tables / "t.npz", tensors["table_W"], packed(tensors.pop("table")), tensors["table_mu"])
    np.save(tables / "p.npy", tensors.pop("seal"))
    np.save(tables / "counts.npy", np.arange(TOKENS))
    folder = write_folder(tmp_path / "final" / "armB", "B", tensors, says_arm=False)
    flags = ["--codes", tables / "t.npz", "--prior", tables / "p.npy"] if by_flags else []
    assert is_clean("B", folder / "model.safetensors", *flags)


def test_prior_from_counts(tmp_path, tiny_folder):
    np.save(tmp_path / "counts.npy", counts := np.arange(TOKENS))
    fv("convert", tiny_folder("B"), tmp_path / "b.gguf", "--prior", tmp_path / "counts.npy")
    wanted = np.log((counts + 1) / (counts.sum() + TOKENS))
    assert read_tensor(tmp_path / "b.gguf", "token_embd.prior") == pytest.approx(wanted, abs=1e-3)


def test_rounded_weights_keep_their_scale_and_name_the_arm(tmp_path, tiny_gguf):
    tensors = tensors_of("C")
    for name in TINY.matrix_names():
        scale = tensors[f"body.{name}"].abs().mean()
        tensors[f"body.{name}"] = (tensors[f"body.{name}"] / scale).round().clamp(-1, 1) * scale
    fv("convert", write_folder(tmp_path / "in", "C", tensors, says_arm=False), tmp_path / "c.gguf")
    for path in (tmp_path / "c.gguf", tiny_gguf("C")):
        found = read_tensor(path, "blk.1.ffn_down.weight")
        assert found == pytest.approx(tensors["body.layers.1.mlp.down_proj.weight"].numpy(), rel=1e-6)


@pytest.mark.parametrize(
    ("folder", "config_says", "flags", "arm"),
    [("C", None, [], "C"), ("armB", None, [], "B"), ("C", "B", [], "B"), ("B", "B", ["--arm", "c"], "C")],
)
def test_the_arm_comes_from_the_flag_then_the_checkpoint_then_the_folder(tmp_path, folder, config_says, flags, arm):
    source = write_folder(tmp_path / folder, "C", says_arm=False)
    edit_json(source / "config.json", arm=config_says)
    fv("convert", source, tmp_path / "out.gguf", *flags)
    assert inspect(tmp_path / "out.gguf").arm == arm


def test_a_tied_head_and_rotary_buffers_are_dropped(tmp_path, is_clean):
    tensors = tensors_of("A")
    tensors["lm_head.weight"] = tensors["model.embed_tokens.weight"].clone()
    for name in ("rotary_emb.inv_freq", "rotary_emb_local.inv_freq", "layers.0.self_attn.rotary_emb.inv_freq"):
        tensors[f"model.{name}"] = torch.ones(8)
    assert is_clean("A", write_folder(tmp_path / "in", "A", tensors))


def test_an_untied_head_is_kept(tmp_path):
    tensors = tensors_of("A") | {"lm_head.weight": torch.full((TOKENS, TINY.width), 0.5)}
    fv("convert", write_folder(tmp_path / "in", "A", tensors), tmp_path / "a.gguf", "--outtype", "f16")
    assert (read_tensor(tmp_path / "a.gguf", "output.weight") == 0.5).all()


def test_a_config_from_transformers_4(tmp_path, is_clean):
    folder = write_folder(tmp_path / "in", "C")
    old = {"rope_theta": 5e4, "rope_local_base_freq": 300, "sliding_window_pattern": 2}
    edit_json(folder / "config.json", rope_parameters=None, layer_types=None, **old)
    assert is_clean("C", folder)


def test_byte_order_marks_crlf_and_an_ascii_locale(tmp_path, tiny_gguf):
    folder = write_folder(tmp_path / "in", "C")
    for name in ("config.json", "tokenizer.json"):
        text = json.dumps(json.loads((folder / name).read_bytes()) | {"note": "模型"}, indent=1, ensure_ascii=False)
        (folder / name).write_text(text, "utf-8-sig", newline="\r\n")
    locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    run(*FV, "convert", folder, tmp_path / "c.gguf", env=os.environ | locale)
    assert contents(tmp_path / "c.gguf") == contents(tiny_gguf("C"))


def test_config_and_tokenizer_by_flag(tmp_path, bare, is_clean):
    folder = write_folder(tmp_path / "in", "C", tensors_of("C"), config=None, tokenizer=None)
    assert is_clean("C", folder, "--config", bare / "config.json", "--tokenizer", bare)


def test_a_tokenizer_from_a_gguf(tmp_path, tiny_gguf, is_clean):
    assert is_clean("C", write_folder(tmp_path / "in", "C", tokenizer=None), "--tokenizer", tiny_gguf("A"))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("arm", "AC")
def test_narrow_floats_convert_as_their_values_do(tmp_path, bare, arm, dtype):
    narrow = {name: value.to(dtype) for name, value in tensors_of(arm).items()}
    torch.save({"model": narrow, "arm": arm}, bare / "narrow.pt")
    wide = {name: value.float() for name, value in narrow.items()}
    sources = [write_folder(tmp_path / "wide", arm, wide), write_folder(tmp_path / "narrow", arm, narrow), bare]
    for source in sources:
        fv("convert", source, source / "out.gguf")
    assert contents(sources[0] / "out.gguf") == contents(sources[1] / "out.gguf") == contents(bare / "out.gguf")


def test_the_same_input_gives_the_same_bytes(tmp_path, tiny_folder):
    for seed in "12":
        run(*FV, "convert", tiny_folder("C"), tmp_path / f"{seed}.gguf", env=os.environ | {"PYTHONHASHSEED": seed})
    assert (tmp_path / "1.gguf").read_bytes() == (tmp_path / "2.gguf").read_bytes()


def test_the_config_reaches_the_gguf(tmp_path):
    config = replace(TINY, windowed=(False, True, True, False, True))
    fv("convert", write_folder(tmp_path / "in", "B", config=config), tmp_path / "b.gguf")
    file = GgufFile(tmp_path / "b.gguf")
    assert (file.value("rope.freq_base"), file.value("rope.freq_base_swa")) == (5e4, 300)
    assert file.value("attention.sliding_window_pattern") == list(config.windowed)
    assert file.tensors["token_embd.input_map"].type.name == "F16"
    tensors = tensors_of("B", config)
    # The queries' norm makes up for the scale that llama.cpp's graph takes from the head's size.
    for name, scale in [("q", (config.head_size / 24) ** 0.5), ("k", 1)]:
        wanted = (tensors[f"body.layers.4.self_attn.{name}_norm.weight"] + 1).numpy() * scale
        assert read_tensor(file.path, f"blk.4.attn_{name}_norm.weight") == pytest.approx(wanted, rel=1e-6)
    assert np.array_equal(read_tensor(file.path, "token_embd.codes"), tensors["table"])


def test_name_and_licence_reach_the_gguf(tmp_path, tiny_folder):
    folder = shutil.copytree(tiny_folder("C"), tmp_path / "my model")
    (folder / "README.md").write_text("---\nlicense: cc-by-nc-4.0\n---\nA card.\n")
    fv("convert", folder, tmp_path / "c.gguf")
    info = json.loads(fv("inspect", tmp_path / "c.gguf", "--json").stdout)
    assert (info["name"], info["license"], info["arm"]) == ("my model", "cc-by-nc-4.0", "C")
    assert info["parts"]["codes"] == 640 * 128 // 8
    fv("convert", folder, tmp_path / "named.gguf", "--name", "Another", "--license", "mit")
    assert (inspect(tmp_path / "named.gguf").name, inspect(tmp_path / "named.gguf").license) == ("Another", "mit")
    assert "blk.1.ffn_down.weight" in fv("inspect", tmp_path / "c.gguf", "--tensors").stdout
