"""The runtime uses an index only where it holds. Otherwise one line says why, and the plain head runs."""

from pathlib import Path

import frozen_vocab
import gguf
import numpy as np
import pytest
from support.commands import FV, run
from support.indexed import DAMAGE, complete, index_of, logits_of
from support.ordinary import WIDTH, finish, tensors_of, write_model


def check_plain(tools, model, words, *flags, **environment):
    text, (line,) = complete(tools, model, *flags, **environment)
    assert "plain head:" in line
    assert words in line
    assert text == complete(tools, model, *flags, **environment | {"FV_INDEX": "off"})[0]


def test_finding_and_naming_one(tools, copied, tmp_path):
    text, (line,) = complete(tools, copied)
    assert f"using {index_of(copied)}" in line
    assert complete(tools, copied, FV_INDEX="off") == (text, [])
    (link := tmp_path / "link.gguf").symlink_to(copied)
    assert f"using {index_of(copied.resolve())}" in complete(tools, link)[1][0]
    assert frozen_vocab.inspect(link).index.fits

    moved = index_of(copied).rename(tmp_path / "другой 100%s")
    assert complete(tools, copied) == (text, [])
    assert f"using {moved}" in complete(tools, copied, FV_INDEX=moved)[1][0]
    check_plain(tools, copied, "no such file", FV_INDEX=tmp_path / "absent")
    check_plain(tools, copied, "no such file", FV_INDEX=tmp_path)
    check_plain(tools, copied, "not a code index", FV_INDEX=copied)


def test_another_llama_cpp_on_the_library_path(tools, indexed, tmp_path):
    for library in tools.glob("lib*.so*"):
        (tmp_path / library.name).write_text("not ours")
    assert "using" in complete(tools, indexed(), LD_LIBRARY_PATH=tmp_path)[1][0]


def test_every_tool_says_that_it_uses_one(tools, indexed, tmp_path):
    (tmp_path / "text").write_text("a b " * 40)
    for command in (
        [*FV, "run", indexed(), "-p", "a", "-n", 2],
        [tools / "llama-cli", "-m", indexed(), "-p", "a", "-n", 2, "--single-turn", "-lv", 2],
        [tools / "llama-bench", "-m", indexed(), "-p", 0, "-n", 2, "-r", 1, "-v"],
        [tools / "llama-perplexity", "-m", indexed(), "-f", tmp_path / "text", "-c", 32, "--chunks", 1],
    ):
        result = run(*command)
        assert (result.stdout + result.stderr).count("code index: using") == 1, command


@pytest.mark.parametrize("flags", [["--load-mode", "none"], ["--load-mode", "dio"], ["--no-repack"]])
def test_other_ways_of_loading(tools, indexed, flags):
    text, (line,) = complete(tools, indexed("llama", "Q4_0"), *flags)
    assert "using" in line
    assert text == complete(tools, indexed("llama", "Q4_0"), *flags, FV_INDEX="off")[0]


@pytest.mark.parametrize("change", ["one value of the head", "one layer's matrix", "nothing"])
def test_a_fine_tune_under_the_same_name(tools, tmp_path, indexed, change):
    tensors = tensors_of("llama")
    if change == "one value of the head":
        tensors["output.weight"][9001, 77] += 1
    elif change == "one layer's matrix":
        tensors["blk.0.ffn_up.weight"] *= 1.01
    model = write_model(tmp_path / "model.gguf", tensors=tensors)
    index_of(model).write_bytes(index_of(indexed()).read_bytes())
    assert frozen_vocab.inspect(model).index.fits == (change == "nothing")
    if change != "nothing":
        check_plain(tools, model, "other weights")


def test_another_models_index(tools, indexed):
    check_plain(tools, indexed("gemma2"), "another model", FV_INDEX=index_of(indexed()))
    check_plain(tools, indexed("llama", "Q8_0"), "other weights", FV_INDEX=index_of(indexed()))


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_index(tools, copied, damage):
    change, words = DAMAGE[damage]
    index_of(copied).write_bytes(change(index_of(copied).read_bytes()))
    check_plain(tools, copied, words)
    assert not frozen_vocab.inspect(copied).index.fits


def test_a_lora_adapter(tools, indexed, tmp_path):
    writer = gguf.GGUFWriter(tmp_path / "lora.gguf", "llama")
    writer.add_type("adapter")
    writer.add_string("adapter.type", "lora")
    random = np.random.default_rng(0)
    writer.add_tensor("blk.0.ffn_down.weight.lora_a", random.standard_normal((4, WIDTH), np.float32))
    writer.add_tensor("blk.0.ffn_down.weight.lora_b", random.standard_normal((WIDTH, 4), np.float32))
    lora = finish(writer)
    _, (_, line) = complete(tools, indexed(), "--lora", lora)
    assert "plain head, because a LoRA adapter" in line
    found, wanted = (
        logits_of(indexed(), [5, 6], index, options=["--lora", lora]) for index in (index_of(indexed()), None)
    )
    assert np.array_equal(found, wanted)


def test_a_control_vector(tools, indexed, tmp_path):
    writer = gguf.GGUFWriter(tmp_path / "vector.gguf", "controlvector")
    writer.add_tensor("direction.1", np.full(WIDTH, 30, np.float32))
    flags = ["--control-vector", finish(writer)]
    text, (_, line) = complete(tools, indexed(), *flags)
    assert "plain head, because a control vector" in line
    assert text == complete(tools, indexed(), *flags, FV_INDEX="off")[0] != complete(tools, indexed())[0]


def test_a_head_on_a_gpu(tools, indexed, tmp_path):
    """The GPU is a stand-in."""
    ggml = tools.parents[1] / "src" / "ggml"
    options = [
        f"-isystem{ggml / 'include'}",
        f"-isystem{ggml / 'src'}",
        f"-L{tools}",
        "-lggml",
        "-lggml-cpu",
        "-lggml-base",
    ]
    run(
        "c++",
        "-shared",
        "-fPIC",
        "-Wall",
        "-Werror",
        Path(__file__).with_name("gpu.cpp"),
        *options,
        "-o",
        tmp_path / "gpu.so",
    )
    gpu = {"LD_PRELOAD": tmp_path / "gpu.so", "LD_LIBRARY_PATH": tools}
    check_plain(tools, indexed(), "not on the CPU", "-ngl", 99, **gpu)
    text, (line,) = complete(tools, indexed(), "-ngl", 99, "-ot", "^output.weight=CPU", **gpu)
    assert "using" in line
    assert text == complete(tools, indexed(), FV_INDEX="off")[0]
