"""The numerical contract, on seeded weights: about as close to f32 as ggml is, and the same bits at any batch size."""

import os
import platform
import re
import shutil
import struct
from dataclasses import replace
from pathlib import Path

import gguf
import numpy as np
import pytest
from frozen_vocab import inspect, read_tensor
from frozen_vocab.benchmark.qwen import write_qwen
from frozen_vocab.formats.gguf_file import GgufFile
from frozen_vocab.runtime.probe import Probe
from frozen_vocab.runtime.server import serving
from support import real
from support.agreement import llama_logits, random_tokens
from support.commands import FV, fv, run
from support.indexed import divergences
from support.kernels import native_variants
from support.ordinary import finish
from support.qwen import BONSAI, KINDS, LOW_BITS, SHAPES

IDS = random_tokens(200, BONSAI.tokens)
WIDER_TYPES = [
    "Q4_1",
    "Q5_1",
    "Q3_K",
    "Q2_K",
    "MXFP4",
    "IQ4_XS",
    "IQ3_S",
    "IQ3_XXS",
    "IQ2_S",
    "IQ2_XS",
    "IQ2_XXS",
    "IQ1_M",
    "IQ1_S",
]


@pytest.fixture
def with_ggml(monkeypatch):
    def logits(*arguments, **options):
        with monkeypatch.context() as changed:
            changed.setenv("FV_KERNEL", "ggml")
            return llama_logits(*arguments, **options)

    return logits


@pytest.mark.parametrize("shape", ["qwen3", "qwen35"])
@pytest.mark.parametrize("kind", [*LOW_BITS, "Q8_0", "Q5_0", "Q4_0", "IQ4_NL", "Q4_K_M", "Q5_K_M", *WIDER_TYPES])
def test_about_as_close_to_f32_as_ggml(qwen, with_ggml, shape, kind):
    wanted, found = with_ggml(qwen(shape, kind, True), IDS), llama_logits(qwen(shape, kind), IDS)
    # Stock reads the publisher's packings only as their Q2_0 twin.
    stocks = with_ggml(qwen(shape, "Q2_0" if kind.startswith("P") else kind), IDS)
    assert 0 < divergences(found, wanted).mean() <= 1.25 * divergences(stocks, wanted).mean()


def with_outliers(model, path):
    """As in real models, a few channels of each norm's weight are far larger than the rest."""
    file = GgufFile(Path(shutil.copy(model, path)))
    for name in (name for name in file.tensors if name.endswith(("attn_norm.weight", "ffn_norm.weight"))):
        values = file.data(name).view("<f4")
        scaled = values * np.where(np.arange(len(values)) % 128 == 7, 8, 0.3).astype("<f4")
        path.write_bytes(path.read_bytes().replace(values.tobytes(), scaled.tobytes()))
    return path


@pytest.mark.parametrize("kind", [*LOW_BITS, "Q4_K_M"])
def test_outliers(qwen, with_ggml, tmp_path, kind):
    twin = "Q2_0" if kind.startswith("P") else kind
    models = qwen("qwen3", kind), qwen("qwen3", twin), qwen("qwen3", kind, True)
    ours, stocks, floats = (with_outliers(model, tmp_path / f"{i}.gguf") for i, model in enumerate(models))
    wanted = with_ggml(floats, IDS)
    found, allowed = divergences(llama_logits(ours, IDS), wanted), divergences(with_ggml(stocks, IDS), wanted)
    assert 0 < found.mean() <= 1.25 * allowed.mean()


@pytest.mark.slow
def test_a_real_models_outliers(tools, with_ggml, tmp_path):
    """Gemma's layers are rounded to Q1_0, and those weights at f32 are the reference."""
    model, floats = tmp_path / "rounded.gguf", tmp_path / "floats.gguf"
    requantize = [tools / "llama-quantize", "--allow-requantize", "--pure", "--token-embedding-type", "q8_0"]
    run(*requantize, real.gemma_gguf(), model, "Q1_0")
    run(*requantize, "--tensor-type", "token_embd=q8_0", model, floats, "F32")
    with Probe(model) as probe:
        ids = probe.encode(real.held_out_texts()["English"].read_text("utf-8")[:2000], as_prompt=True)[:192]
    wanted = with_ggml(floats, ids)
    found, stocks = (divergences(logits(model, ids), wanted).mean() for logits in (llama_logits, with_ggml))
    floats.unlink()
    assert 0 < found <= 1.25 * stocks


@pytest.mark.parametrize("kind", [*LOW_BITS, "Q8_0", "Q4_K_M", "MXFP4", "IQ3_S"])
def test_experts(qwen, with_ggml, kind):
    """Rounding sends a few tokens to other experts, so the median is held."""
    wanted, found = with_ggml(qwen("qwen3moe", kind, True), IDS), llama_logits(qwen("qwen3moe", kind), IDS)
    stocks = with_ggml(qwen("qwen3moe", "Q2_0" if kind.startswith("P") else kind), IDS)
    assert 0 < np.median(divergences(found, wanted)) <= 1.25 * np.median(divergences(stocks, wanted))


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(
    ("kind", "cache"),
    [("Q2_0", "f16"), ("Q1_0", "q8_0"), ("PTQ1_0", "f16"), ("Q4_K_M", "q8_0"), ("F16", "f16"), ("IQ2_S", "f16")],
)
def test_the_same_bits_at_any_batch_size_and_thread_count(qwen, shape, kind, cache):
    options = ["--cache-type", cache]
    wanted = llama_logits(qwen(shape, kind), IDS, batch=200, threads=1, options=options)
    for batch, threads in [(1, 1), (2, 1), (11, 2), (37, 7)]:
        found = llama_logits(qwen(shape, kind), IDS, batch=batch, threads=threads, options=options)
        assert np.array_equal(found, wanted), (batch, threads)


@pytest.mark.parametrize("kind", LOW_BITS)
def test_looking_up_changes_no_bit(tools, qwen, monkeypatch, kind):
    command = [tools / "llama-bench", "-m", qwen("qwen3", kind), "-t", 2, "-p", 200, "-n", 0, "-r", 1]
    has_lookup = platform.machine() == "x86_64"
    for variant in native_variants(tools).keys() - {"scalar"}:
        monkeypatch.setenv("FV_KERNEL", variant)
        timed = llama_logits(qwen("qwen3", kind), IDS, batch=200)
        for wanted in ("on", "off"):
            with monkeypatch.context() as changed:
                changed.setenv("FV_LOOKUP", wanted)
                assert np.array_equal(llama_logits(qwen("qwen3", kind), IDS, batch=200), timed), (variant, wanted)
                steps = run(*command, env=os.environ | {"FV_COUNT_TASKS": "1"}).stderr
                assert ("fv tasks: lookup" in steps) == (has_lookup and wanted == "on"), (variant, wanted)


def test_the_patterns_are_fused(tools, qwen):
    command = [tools / "llama-bench", "-m", qwen("qwen35", "Q2_0"), "-t", 2, "-p", 0, "-n", 1, "-r", 1, "--no-warmup"]
    steps = re.findall(r"fv tasks: (\w+)", run(*command, env=os.environ | {"FV_COUNT_TASKS": "1"}).stderr)
    counts = {name: steps.count(name) for name in steps}
    # A DeltaNet layer's two gates read the input before its rotation, and so have a matmul of their own.
    recurrent = {"conv_in_place": 3, "delta_in_place": 3}
    assert counts == {"matmul": 3 * 4 + 3 + 1, "gated": 4, "heads": 1, "attention": 1} | recurrent


@pytest.mark.parametrize("kind", ["PQ2_0", "PTQ1_0"])
def test_the_publishers_packings_hold_their_twins_weights(qwen, with_ggml, kind):
    name = "blk.0.ffn_up.weight"
    assert np.array_equal(read_tensor(qwen("qwen35", kind), name), read_tensor(qwen("qwen35", "Q2_0"), name))
    exact = with_ggml(qwen("qwen35", "Q2_0", True), IDS[:20])
    assert with_ggml(qwen("qwen35", kind), IDS[:20]) == pytest.approx(exact, abs=0.02)


def test_an_early_file_with_the_wrong_type_id(qwen, tmp_path):
    model = qwen("qwen3", "PQ2_0")
    early, count = re.subn(
        rb"(?s)(\.weight\x02\0\0\0.{16})" + struct.pack("<I", 142), rb"\1" + rb"*" + bytes(3), model.read_bytes()
    )
    assert count == len(BONSAI.matrices())
    (tmp_path / "early.gguf").write_bytes(early)
    assert np.array_equal(llama_logits(tmp_path / "early.gguf", IDS[:9]), llama_logits(model, IDS[:9]))
    assert inspect(tmp_path / "early.gguf").tensors == inspect(model).tensors


@pytest.mark.parametrize(("kind", "body"), [("Q1_0", "binary"), ("Q2_0", "ternary"), ("PTQ1_0", "ternary")])
def test_inspect_names_the_body_and_its_kernels(qwen, kind, body):
    info = inspect(qwen("qwen35", kind))
    assert (info.body, info.arm, info.kernels) == (body, None, {"F32": "tuned", kind: "tuned"})
    assert re.search(rf"(?m)^tuned kernels +F32, {kind}$", fv("inspect", qwen("qwen35", kind)).stdout)


def test_inspect_names_the_types_that_ggml_keeps_and_why(qwen, monkeypatch):
    assert inspect(qwen("qwen3", "NVFP4")).runtime["weights"]["NVFP4"]["reason"] == "we have no kernel for this type"
    monkeypatch.setenv("FV_KERNEL", "ggml")
    assert re.search(
        r"(?m)^ggml's kernels +Q2_0 \(FV_KERNEL=ggml is set\)$", fv("inspect", qwen("qwen3", "Q2_0")).stdout
    )


@pytest.mark.parametrize("kind", LOW_BITS)
def test_looking_up_a_large_batch_gives_the_same_bits(tools, tmp_path, monkeypatch, kind):
    """Only AVX2 looks sums up, and only for so many rows."""
    monkeypatch.setenv("FV_KERNEL", "avx2" if "avx2" in native_variants(tools) else "")
    write_qwen(model := tmp_path / "wide.gguf", replace(BONSAI, feed_forward=2048), KINDS[kind])
    assert np.array_equal(llama_logits(model, IDS[:128], batch=128, threads=2), llama_logits(model, IDS[:128], batch=8))


@pytest.mark.parametrize("kind", ["Q2_0", "PTQ1_0"])
def test_run_with_and_without_mapping(qwen, kind):
    command = [*FV, "run", qwen("qwen35", kind), "-p", "a", "-n", 12, "--temp", 0, "--ignore-eos", "-c", 64]
    assert run(*command).stdout == run(*command, "--load-mode", "none", "--check-tensors").stdout != ""


@pytest.mark.parametrize("shape", ["qwen3", "qwen35"])
def test_slots_and_saved_states_keep_their_bits(tools, qwen, tmp_path, shape):
    request = {"n_predict": 8, "temperature": 0, "n_probs": 3, "ignore_eos": True, "return_tokens": True}
    prompts = [IDS[:length].tolist() for length in (150, 7, 30)]
    flags = ["-c", 1024, "-np", 3, "--slot-save-path", tmp_path]
    with serving(tools, qwen(shape, "Q2_0"), flags) as server:

        def ask(prompt, **settings):
            return server.request("/completion", request | {"prompt": prompt, "cache_prompt": False} | settings)

        alone = [ask(prompt) for prompt in prompts]
        for found, wanted in zip(ask(prompts), alone, strict=True):
            assert found["completion_probabilities"] == wanted["completion_probabilities"]

        ask(prompts[0], id_slot=0, n_predict=1)
        assert server.request("/slots/0?action=save", {"filename": "kept"})["n_saved"] == 150
        assert server.request("/slots/2?action=restore", {"filename": "kept"})["n_restored"] == 150
        resumed = ask(prompts[0] + alone[0]["tokens"][:1], id_slot=2, cache_prompt=True, n_predict=7)
        assert resumed["timings"]["prompt_n"] == 1
        assert resumed["completion_probabilities"] == alone[0]["completion_probabilities"][1:]


def test_a_lora_adapter(qwen, with_ggml, tmp_path):
    writer, random = gguf.GGUFWriter(tmp_path / "lora.gguf", "qwen3"), np.random.default_rng(0)
    writer.add_type("adapter")
    writer.add_string("adapter.type", "lora")
    writer.add_float32("adapter.lora.alpha", 4)
    for name, (rows, columns) in list(BONSAI.matrices().items())[1:]:
        writer.add_tensor(f"{name}.lora_a", random.normal(0, columns**-0.5, (4, columns)).astype(np.float16))
        writer.add_tensor(f"{name}.lora_b", random.normal(0, 0.2, (rows, 4)).astype(np.float32))
    model, options = qwen("qwen3", "Q4_K_M"), ["--lora", finish(writer)]
    found, wanted = llama_logits(model, IDS, options=options), with_ggml(model, IDS, options=options)
    assert divergences(found, wanted).mean() < divergences(llama_logits(model, IDS), wanted).mean() / 100
    assert np.array_equal(found, llama_logits(model, IDS, options=options, batch=1))


def test_embeddings(tools, stock_tools, qwen):
    embeddings = []
    for folder in (tools, stock_tools):
        with serving(folder, qwen("qwen3", "Q4_K_M"), ["--embeddings", "--pooling", "mean", "-c", 256]) as server:
            embeddings.append(server.request("/embeddings", {"input": IDS[:50].tolist()})[0]["embedding"][0])
    assert np.dot(*embeddings) > 0.999
