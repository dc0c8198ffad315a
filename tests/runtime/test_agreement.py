"""The patched llama.cpp against transformers' own layers. The weights are seeded and random unless called real."""

from dataclasses import replace

import frozen_vocab
import numpy as np
import pytest
import torch
from frozen_vocab.design.paper import PAPER, PAPER_BITS, PAPER_VOCABULARY
from frozen_vocab.export.tensors import gguf_name
from support import real
from support.agreement import LIMITS, llama_logits, random_tokens, reference_logits, rms_error
from support.kernels import native_variants
from support.tiny import PROSE, TINY, TOKENS, WIDE, tensors_of, write_folder
from tokenizers import Tokenizer
from transformers import AutoModelForCausalLM

SHAPES = {
    "tiny": (TINY, 128),
    "six heads on one": (replace(TINY, width=192, feed_forward=320, heads=6, kv_heads=1, head_size=48), 1024),
    "irregular windows": (replace(TINY, heads=3, kv_heads=3, windowed=(False, True, True, False, True)), 192),
    "no window": (replace(TINY, width=128, heads=1, kv_heads=1, head_size=64, windowed=(False,)), 512),
    "unaligned": (replace(TINY, width=72, feed_forward=100, heads=2, kv_heads=1, head_size=10), 136),
}
IDS = random_tokens(70, TOKENS)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("arm", "ABC")
def test_odd_shapes(tmp_path, arm, shape):
    config, bits = SHAPES[shape]
    folder = write_folder(tmp_path, arm, tensors_of(arm, config, bits=bits), config)
    frozen_vocab.convert(folder, folder / "out.gguf", outtype="f16")
    wanted = reference_logits(folder, IDS)
    assert 2.5 < wanted.std() < 4
    for batch in (1, 3, 70):
        assert rms_error(llama_logits(folder / "out.gguf", IDS, batch=batch), wanted) <= LIMITS[arm]


@pytest.mark.parametrize("arm", "BC")
@pytest.mark.slow
def test_the_papers_shape_with_no_config(tmp_path, arm):
    tensors = tensors_of(arm, PAPER, PAPER_VOCABULARY, PAPER_BITS)
    torch.save({"model": tensors, "arm": arm}, source := tmp_path / "step_07820.pt")
    sizes = {}
    for ternary in ("1.6bit", "2bit")[arm == "B" :]:
        options = {"tokenizer": real.gemma(), "outtype": "f16", "ternary": ternary, "force": True}
        info = frozen_vocab.convert(source, tmp_path / "out.gguf", **options)
        sizes[ternary] = info.size
    assert info.context == 1024
    assert arm == "B" or (sizes["2bit"] <= 51e6 and sizes["1.6bit"] <= 46.24e6)
    ids, some = random_tokens(560, PAPER_VOCABULARY), slice(0, None, 5)
    wanted = reference_logits(source, ids, some)
    assert 2.5 < wanted.std() < 4
    for batch in (1, 512):
        found = llama_logits(tmp_path / "out.gguf", ids, some, batch=batch)
        assert rms_error(found, wanted) <= LIMITS[arm]
        assert rms_error(found[-9:], wanted[-9:]) <= LIMITS[arm]  # past the window
    source.unlink()


def write_as_stored(folder, model, arm, config):
    """The checkpoint again with the GGUF's own rounded matrices, as the gguf package decodes them."""
    tensors = tensors_of(arm, config)
    for name in config.matrix_names():
        tensors[f"body.{name}"] = torch.tensor(frozen_vocab.read_tensor(model, gguf_name(name, config)))
    return write_folder(folder, arm, tensors, config)


@pytest.mark.parametrize("outtype", ["q8_0", "q4_0"])
@pytest.mark.parametrize("config", [TINY, replace(TINY, width=160, feed_forward=352, head_size=48, kv_heads=1)])
def test_fused_8_and_4_bit_bodies(tmp_path, tools, monkeypatch, outtype, config):
    info = frozen_vocab.convert(write_folder(tmp_path, "B", config=config), tmp_path / "b.gguf", outtype=outtype)
    assert info.body_type == outtype.upper()
    ids = random_tokens(200, TOKENS)
    wanted = reference_logits(write_as_stored(tmp_path / "stored", info.path, "B", config), ids)
    for variant in native_variants(tools):
        monkeypatch.setenv("FV_KERNEL", variant)
        first = llama_logits(info.path, ids, batch=1, threads=1)
        assert rms_error(first, wanted) <= 0.1, variant  # the inputs are rounded to eight bits
        for batch, threads in [(3, 2), (7, 5), (200, 2), (200, 9)]:
            assert np.array_equal(llama_logits(info.path, ids, batch=batch, threads=threads), first), (variant, batch)


def test_the_limit_tells_the_arms_apart(tiny_folder, tiny_gguf):
    assert rms_error(llama_logits(tiny_gguf("B"), IDS), reference_logits(tiny_folder("C"), IDS)) > 3 * LIMITS["C"]


@pytest.mark.parametrize(("outtype", "width"), [("f16", 64), ("f32", 64), ("f16", 72)])
def test_arm_c_does_not_depend_on_batch_threads_or_packing(tmp_path, outtype, width):
    config = replace(TINY, width=width)
    write_folder(tmp_path, "C", tensors_of("C", config), config)
    for ternary in ("2bit", "1.6bit"):
        frozen_vocab.convert(tmp_path, tmp_path / ternary, outtype=outtype, ternary=ternary)
    ids = random_tokens(256, TOKENS)
    wanted = llama_logits(tmp_path / "2bit", ids, batch=1, threads=1)
    for batch, threads in [(1, 2), (2, 3), (3, 8), (4, 2), (5, 1), (63, 16), (256, 5)]:
        for ternary in ("2bit", "1.6bit"):
            found = llama_logits(tmp_path / ternary, ids, batch=batch, threads=threads)
            assert np.array_equal(found, wanted), (batch, threads, ternary)


def test_attention_over_a_long_context(tmp_path):
    """Long enough for every way of cutting a token's cells into parts, with heads wide enough to slice."""
    config = replace(TINY, context=2100, window=130, head_size=80, heads=5, kv_heads=1)
    for arm in "BC":
        folder = write_folder(tmp_path / arm, arm, config=config)
        frozen_vocab.convert(folder, tmp_path / f"{arm}.gguf", outtype="f32")
    ids = random_tokens(2100, TOKENS)
    found, wanted = llama_logits(tmp_path / "B.gguf", ids, batch=1), reference_logits(tmp_path / "B", ids)
    for first in (96, 384, 2048):
        assert rms_error(found[first : first + 50], wanted[first : first + 50]) <= LIMITS["B"]
    alone = llama_logits(tmp_path / "C.gguf", ids, batch=512, threads=1)
    for batch, threads in [(1, 2), (5, 6), (3, 11)]:
        assert np.array_equal(llama_logits(tmp_path / "C.gguf", ids, batch=batch, threads=threads), alone), batch


@pytest.mark.parametrize("arm", "BC")
def test_every_kernel_of_this_cpu(tiny_folder, tiny_gguf, tools, monkeypatch, arm):
    wanted = reference_logits(tiny_folder(arm), IDS)
    for variant in native_variants(tools):
        monkeypatch.setenv("FV_KERNEL", variant)
        for batch in (1, 70):
            assert rms_error(llama_logits(tiny_gguf(arm), IDS, batch=batch), wanted) <= LIMITS[arm], variant


@pytest.mark.parametrize("ternary", ["2bit", "1.6bit"])
def test_large_batches_of_a_wide_model_match_single_tokens(tmp_path, tools, monkeypatch, ternary):
    frozen_vocab.convert(write_folder(tmp_path, "C", tensors_of("C", WIDE), WIDE), tmp_path / "c.gguf", ternary=ternary)
    ids = random_tokens(250, TOKENS)
    monkeypatch.setenv("FV_LOOKUP", "on")
    for variant in sorted(native_variants(tools).keys() - {"scalar"}):
        monkeypatch.setenv("FV_KERNEL", variant)
        wanted = llama_logits(tmp_path / "c.gguf", ids, batch=1, threads=1)
        for batch, threads in [(64, 2), (90, 3), (250, 1), (250, 6), (250, 8), (250, 12)]:
            found = llama_logits(tmp_path / "c.gguf", ids, batch=batch, threads=threads)
            assert np.array_equal(found, wanted), (variant, batch, threads)


@pytest.mark.parametrize("options", [("--flash-attn", "0"), ("--cache-type", "f32")])
@pytest.mark.parametrize("arm", "BC")
def test_other_caches(tiny_folder, tiny_gguf, arm, options):
    found = llama_logits(tiny_gguf(arm), IDS, batch=16, options=options)
    assert rms_error(found, reference_logits(tiny_folder(arm), IDS)) <= LIMITS[arm]


def test_a_prior_too_wide_for_16_bits(tmp_path):
    tensors = tensors_of("B")
    tensors["seal"][5] = -1e4
    frozen_vocab.convert(write_folder(tmp_path, "B", tensors), tmp_path / "b.gguf", outtype="f32")
    assert llama_logits(tmp_path / "b.gguf", IDS) == pytest.approx(reference_logits(tmp_path, IDS), abs=0.1)


@pytest.mark.parametrize("name", ["smollm", "gemma"])
@pytest.mark.slow
def test_real_weights(real_gguf, name):
    folder = getattr(real, name)()
    ids = Tokenizer.from_file(str(folder / "tokenizer.json")).encode(" ".join(PROSE[:9000].split())).ids[:560]
    with torch.no_grad():
        model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
        wanted = model(torch.tensor([ids]), logits_to_keep=torch.arange(0, 560, 4)).logits[0].numpy()
    assert rms_error(llama_logits(real_gguf(name), ids, slice(0, None, 4)), wanted) <= 0.05
