"""llama.cpp's own tools and options on arms B and C."""

from dataclasses import replace
from pathlib import Path

import gguf
import numpy as np
import pytest
import torch
from frozen_vocab import convert, inspect
from frozen_vocab.formats.gguf_file import GgufFile
from support.agreement import LIMITS, llama_logits, random_tokens, reference_logits, rms_error
from support.commands import run
from support.ordinary import finish
from support.tiny import PROSE, TINY, TOKENS, tensors_of, write_folder

IDS = random_tokens(30, TOKENS)
RANDOM = np.random.default_rng(0)
DOWN, UP = RANDOM.normal(0, 0.2, (4, 64)).astype(np.float32), RANDOM.normal(0, 0.2, (128, 4)).astype(np.float32)


def adapter(path, architecture, name, down, up):
    writer = gguf.GGUFWriter(path, architecture)
    writer.add_type("adapter")
    writer.add_string("adapter.type", "lora")
    writer.add_float32("adapter.lora.alpha", 4)
    writer.add_tensor(f"{name}.lora_a", down)
    writer.add_tensor(f"{name}.lora_b", up)
    return finish(writer)


def test_an_adapter_on_b_is_the_merged_model(tiny_gguf, tmp_path):
    tensors, name = tensors_of("B"), "body.layers.1.mlp.up_proj.weight"
    merged = write_folder(tmp_path / "merged", "B", tensors | {name: tensors[name].float() + torch.tensor(UP @ DOWN)})
    lora = adapter(tmp_path / "lora.gguf", "gemma3", "blk.1.ffn_up.weight", DOWN, UP)
    wanted = reference_logits(merged, IDS)
    assert rms_error(llama_logits(tiny_gguf("B"), IDS, options=["--lora", lora]), wanted) <= LIMITS["B"]
    assert rms_error(llama_logits(tiny_gguf("B"), IDS), wanted) > 5 * LIMITS["B"]


def test_an_adapter_on_c_adds_to_its_ternary_product(tiny_gguf, tmp_path):
    def logits(size, **options):
        lora = adapter(tmp_path / "lora.gguf", "gemma3", "blk.1.ffn_up.weight", DOWN, UP * size)
        return llama_logits(tiny_gguf("C"), IDS, options=["--lora", lora], **options)

    assert np.array_equal(logits(0), llama_logits(tiny_gguf("C"), IDS))
    assert rms_error(logits(1), logits(0)) > 0.15
    assert np.array_equal(logits(1), logits(1, batch=1))


def test_an_adapter_cannot_reach_the_queries_of_a_llama_of_version_1(tools, tmp_path):
    """Its heads are in another order than any adapter's."""
    model = Path(__file__).parents[1] / "golden/90cf033/llama-C.gguf"
    lora = adapter(tmp_path / "lora.gguf", "llama", "blk.1.attn_q.weight", DOWN, UP[:64])
    assert "does not exist in base model" in run(tools / "fv-probe", model, "--lora", lora, check=False).stderr


@pytest.mark.parametrize("arm", "BC")
def test_a_control_vector(tools, tiny_gguf, tmp_path, arm):
    def text(size):
        writer = gguf.GGUFWriter(tmp_path / "vector.gguf", "controlvector")
        writer.add_tensor("direction.1", DOWN[0] * size)
        return run(*command, "--control-vector", finish(writer)).stdout

    command = [tools / "llama-completion", "-m", tiny_gguf(arm), "-p", "The", "-n", 12, "--temp", 0, "--ignore-eos"]
    assert run(*command).stdout == text(0) != text(200)


@pytest.mark.parametrize("arm", "BC")
def test_splitting(tools, tiny_gguf, tmp_path, arm):
    run(tools / "llama-gguf-split", "--split-max-tensors", 12, tiny_gguf(arm), tmp_path / "m")
    first, _, _ = sorted(tmp_path.iterdir())
    assert np.array_equal(llama_logits(first, IDS), llama_logits(tiny_gguf(arm), IDS))


def importance(tools, model, folder):
    (folder / "text").write_text(PROSE[:1500], "utf-8")
    run(tools / "llama-imatrix", "-m", model, "-f", folder / "text", "-c", 64, "-o", folder / "imatrix.gguf")
    file = GgufFile(folder / "imatrix.gguf")
    return {name: file.data(name).view("<f4") for name in file.tensors if name.endswith("in_sum2")}


@pytest.mark.parametrize("arm", "BC")
def test_the_importance_matrix_sees_what_a_fused_step_would_leave_unwritten(
    tools, tiny_gguf, tmp_path, monkeypatch, arm
):
    found = importance(tools, tiny_gguf(arm), tmp_path)
    monkeypatch.setenv("FV_KERNEL", "ggml")
    wanted = importance(tools, tiny_gguf(arm), tmp_path)
    assert len(found) == 14
    for name, sums in wanted.items():
        assert found[name] == pytest.approx(sums, rel=0.1), name


def test_quantising_b_copies_its_codes(tools, tmp_path):
    config = replace(TINY, width=256, feed_forward=256, head_size=64)
    source = convert(
        write_folder(tmp_path, "B", tensors_of("B", config), config), tmp_path / "b.gguf", outtype="f16"
    ).path
    importance(tools, source, tmp_path)
    run(tools / "llama-quantize", "--imatrix", tmp_path / "imatrix.gguf", source, tmp_path / "q.gguf", "Q4_K_M")
    info = inspect(tmp_path / "q.gguf")
    assert (info.arm, info.kernels) == ("B", dict.fromkeys(("FV_CODE", "Q4_K", "Q6_K"), "tuned"))
    for name in ("codes", "prior", "input_map", "output_map"):
        assert np.array_equal(*(GgufFile(Path(path)).data(f"token_embd.{name}") for path in (source, info.path)))
    run(tools / "llama-quantize", "--allow-requantize", info.path, tmp_path / "floats.gguf", "F32")
    assert rms_error(llama_logits(info.path, IDS), llama_logits(tmp_path / "floats.gguf", IDS)) < 0.15


def test_quantising_c_changes_nothing(tools, tiny_gguf, tmp_path):
    run(tools / "llama-quantize", tiny_gguf("C"), tmp_path / "q.gguf", "Q4_K_M")
    assert np.array_equal(llama_logits(tmp_path / "q.gguf", IDS), llama_logits(tiny_gguf("C"), IDS))
