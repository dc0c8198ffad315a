"""`fv freeze IN.gguf OUT.gguf`."""

import json
import shutil
import sys

import frozen_vocab
import numpy as np
import pytest
from frozen_vocab.formats.gguf_file import GgufFile
from frozen_vocab.freezing import trellis
from frozen_vocab.runtime.probe import Probe
from support import real
from support.commands import FV, fv, refusal, run
from support.indexed import divergences, logits_of
from support.ordinary import tensors_of, word, write_model

QUICK = ["--tokens", 1024, "--weight-bits", 7]


@pytest.mark.parametrize(("depth", "scalar"), [(1, 0.3634), (2, 0.1188), (3, 0.03744), (4, 0.01154), (6, 0.00104)])
def test_the_trellis_beats_the_best_even_steps(depth, scalar):
    rows = np.random.default_rng(depth).standard_normal((200, 640), np.float32)
    planes, levels = trellis.encode(rows, np.full(200, depth, np.int8))
    assert planes.shape == (200 * depth, 640)
    errors = rows - levels * (np.vecdot(rows, levels) / np.vecdot(levels, levels))[:, None]
    assert 4.0**-depth < np.square(errors).mean() < 0.92 * scalar


def test_all_else_is_copied_and_the_budget_is_kept(frozen):
    plain, model = map(GgufFile, frozen("llama"))
    assert dict(plain.raw_keys()).items() <= dict(model.raw_keys()).items()
    for name in plain.tensors.keys() - {"token_embd.weight", "output.weight"}:
        assert np.array_equal(plain.data(name), model.data(name))
    assert "token_embd.codes" not in model.tensors
    for table, bits in (("token_embd.", 6 + 24 / 256), ("output.", 7)):  # a residual has six at the most
        size = sum(t.size for name, t in model.tensors.items() if name.startswith(table) and name != "output.map")
        assert 8 * size / (9001 * 256) == pytest.approx(bits, abs=0.05)


def test_a_seed_gives_one_file_with_any_threads_and_no_torch(frozen, tools, tmp_path):
    plain, model = frozen()
    run(tools / "llama-gguf-split", "--split-max-tensors", 9, plain, tmp_path / "part")
    program = "import sys; sys.modules['torch'] = None; from frozen_vocab.cli.main import main; main()"
    first = min(tmp_path.glob("part-*"))
    shown = run(sys.executable, "-c", program, "freeze", first, tmp_path / "a.gguf", *QUICK, "-t", 1).stdout
    assert (tmp_path / "a.gguf").read_bytes() == model.read_bytes()
    assert all(words in shown for words in ("mean KL", "same top token", "speed", "plain Q8_0"))
    fv("freeze", plain, tmp_path / "a.gguf", *QUICK, "--seed", 1, "--force")
    assert (tmp_path / "a.gguf").read_bytes() != model.read_bytes()


def test_data_deepens_its_own_tokens(frozen, tmp_path):
    plain, model = frozen()
    favoured = np.array([3 + letter for letter in b"XYZ"])
    (tmp_path / "data.txt").write_text("XYZ" * 1000 + word(300))
    frozen_vocab.freeze(plain, tmp_path / "a.gguf", tokens=1024, weight_bits=7, data=tmp_path / "data.txt")
    before, after = (
        frozen_vocab.read_tensor(path, "token_embd.depths")[favoured] for path in (model, tmp_path / "a.gguf")
    )
    assert after.min() > before.mean()


def test_inspect_says_what_it_would_save(frozen, tmp_path):
    plain, _ = frozen()
    report = frozen_vocab.freeze(plain, tmp_path / "a.gguf", tokens=256)
    assert frozen_vocab.inspect(plain).freezing_saving == pytest.approx(report.donor_size - report.size, rel=0.01)
    assert "freezing saves" in fv("inspect", plain).stdout
    assert "in the file" in fv("inspect", tmp_path / "a.gguf").stdout


def test_refusals_come_before_the_work(frozen, tools, tiny_gguf, tmp_path):
    (plain, model), out = frozen(), tmp_path / "out" / "a.gguf"
    out.parent.mkdir()
    run(tools / "llama-quantize", "--token-embedding-type", "q4_0", plain, tmp_path / "small.gguf", "Q4_0")
    assert "would gain nothing" in refusal("freeze", tmp_path / "small.gguf", out)
    assert "already" in refusal("freeze", model, out)
    assert "already" in refusal("freeze", tiny_gguf("B"), out)
    assert "its own index" in refusal("index", model)
    assert "at least 3.41" in refusal("freeze", plain, out, "--weight-bits", 3)
    assert "set --weight-bits" in refusal("freeze", plain, out, "--bits", 512)
    assert "one of the inputs" in refusal("freeze", copy := shutil.copy(plain, tmp_path), copy, "--force")
    encoder = write_model(
        tmp_path / "encoder.gguf", tensors=tensors_of("llama", tokens=900), keys={"attention.causal": False}
    )
    assert "does not generate text" in refusal("freeze", encoder, out)
    assert not list(out.parent.iterdir())


@pytest.mark.parametrize("shape", ["qwen35", "qwen3moe"])
def test_a_hybrid_and_a_mixture_of_experts(qwen, tmp_path, shape):
    report = frozen_vocab.freeze(qwen(shape, "F16"), tmp_path / "a.gguf", tokens=512, weight_bits=7)
    assert report.size < report.donor_size
    assert 0 < report.mean_kl < 0.1


@pytest.mark.slow
def test_a_real_model_from_its_checkpoint(tmp_path):
    model, reference = tmp_path / "frozen.gguf", tmp_path / "unrounded.gguf"
    assert "plain Q4_0" in fv("convert", real.smollm_instruct(), model, "--outtype", "q4_k_m", "--freeze").stdout
    assert [path.name for path in tmp_path.iterdir()] == [model.name]
    assert model.stat().st_size < 95e6
    assert "Paris" in run(*FV, "run", model, "What is the capital of France?", "--temp", 0, "-n", 30).stdout

    fv("convert", real.smollm_instruct(), reference, "--outtype", "f16")
    fv("freeze", reference, model, "--force", "--tokens", 4096)
    with Probe(reference) as probe:
        ids = probe.encode(real.held_out_texts()["English"].read_text("utf-8")[:4000])[:512]
    assert divergences(logits_of(model, ids, batch=128), logits_of(reference, ids, batch=128)).mean() < 0.015
    first, second = json.loads(fv("eval", reference, model, "--json", "--max-tokens", 300).stdout)["models"]
    assert first["kl_from_first"] == 0 < second["kl_from_first"] < 0.03
    assert (second["size"], second["speed"] > 0) == (model.stat().st_size, True)
