"""A frozen GGUF in the runtime. The weights are seeded, so these measure agreement and never quality."""

import struct
from pathlib import Path

import numpy as np
import pytest
from frozen_vocab import FrozenVocabError, inspect, read_tensor
from frozen_vocab.formats.gguf_file import GgufFile
from frozen_vocab.runtime.probe import Probe
from support.commands import FV, run
from support.indexed import complete, divergences, logits_of
from support.kernels import native_variants
from support.ordinary import write_model

IDS = np.random.default_rng(0).integers(3, 9001, 200)
GOLDEN = Path(__file__).parents[1] / "golden" / "frozen-vocabulary-1"
# Tied, untied, with a bias, with no adapter hook, recurrent, and with rows that need padding.
MODELS = [
    ("gemma2", 256),
    ("llama", 256),
    ("phi2", 256),
    ("bitnet", 256),
    ("mamba", 256),
    ("llama", 200),
    ("gemma2", 544),
]


@pytest.mark.parametrize(("architecture", "width"), MODELS)
def test_it_is_the_model_that_its_tables_decode_to(frozen, tmp_path, architecture, width):
    """The head's prior is exact, so its error is a constant for each token, which the comparison takes out."""
    plain, model = frozen(architecture, width)
    tensors = {name: read_tensor(model, name) for name in GgufFile(plain).tensors}
    head = "output" if "output.weight" in tensors else "token_embd"
    assert f"{head}.codes" in GgufFile(model).tensors
    for name in ("token_embd.weight", f"{head}.weight"):
        original = read_tensor(plain, name)
        assert 0 < np.square(tensors[name] - original).sum() < 0.01 * np.square(original).sum()

    wanted = logits_of(write_model(tmp_path / "decoded.gguf", architecture, tensors), IDS, batch=200)
    difference = logits_of(model, IDS, batch=200) - wanted
    assert (difference - difference.mean(0)).std() < 0.004 * wanted.std()


@pytest.mark.parametrize(("architecture", "width"), [("gemma2", 256), ("llama", 320)])
def test_every_path_gives_the_same_bits(frozen, architecture, width):
    _, model = frozen(architecture, width)
    wanted = logits_of(model, IDS, batch=200, threads=1)
    for batch, threads in [(1, 2), (3, 5), (37, 2)]:
        assert np.array_equal(logits_of(model, IDS[:40], batch=batch, threads=threads), wanted[:40])
    for batch in (1, 5):
        assert np.array_equal(logits_of(model, IDS[:10], index=model, batch=batch, exact=True), wanted[:10])


def test_it_is_its_own_index(frozen, tools):
    _, model = frozen()
    wanted, found = logits_of(model, IDS, batch=200), logits_of(model, IDS, index=model)
    assert 0.02 < np.mean(found == wanted) < 0.9
    assert np.array_equal(found.argmax(-1), wanted.argmax(-1))
    assert divergences(found, wanted).mean() < 1e-3
    for flags in ([], ["--temp", 2, "--top-k", 0, "--min-p", 0, "--seed", 1], ["--logit-bias", "9000+60"]):
        assert complete(tools, model, *flags)[0] == complete(tools, model, *flags, FV_INDEX="off")[0]


def test_each_instruction_set_agrees(frozen, tools, monkeypatch):
    _, model = frozen("gemma2", 544)
    wanted = logits_of(model, IDS[:30], batch=30)
    for variant in [*native_variants(tools), "scalar", "ggml"]:
        monkeypatch.setenv("FV_KERNEL", variant)
        assert np.median(divergences(logits_of(model, IDS[:30], batch=30), wanted)) < 0.002, variant


def test_damage_to_any_of_its_tensors_is_refused(frozen, tmp_path):
    _, model = frozen("llama")
    file, data = GgufFile(model), model.read_bytes()
    names = [
        name for name in file.tensors if name.startswith(("token_embd.", "output.")) and name != "token_embd.residuals"
    ]
    assert len(names) == 20
    for name in names:
        at = file._data_start + file.tensors[name].offset + file.tensors[name].size // 2
        (tmp_path / "damaged.gguf").write_bytes(data[:at] + bytes([data[at] ^ 4]) + data[at + 1 :])
        with pytest.raises(FrozenVocabError, match="is damaged"):
            Probe(tmp_path / "damaged.gguf")


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        (b"format_version" + struct.pack("<II", 4, 1), b"format_version" + struct.pack("<II", 4, 2), "version 2"),
        (b"fewest_rows", b"fewest_cows", "not part of the format"),
        (b"output.codes", b"output.nodes", "column_scales is missing"),
        (b"output.steps", b"output.stops", "steps is missing"),
    ],
)
def test_a_header_that_does_not_fit_is_refused(frozen, tmp_path, old, new, words):
    (tmp_path / "damaged.gguf").write_bytes(frozen("llama")[1].read_bytes().replace(old, new))
    result = run(*FV, "run", tmp_path / "damaged.gguf", "a", check=False)
    assert result.returncode == 1
    assert words in result.stderr


@pytest.mark.parametrize("name", ["gemma2", "llama"])
def test_a_released_file_gives_its_logits(name):
    logits = np.load(GOLDEN / "logits.npz")
    assert inspect(GOLDEN / f"{name}.gguf").vocabulary == "residuals"
    assert np.allclose(
        read_tensor(GOLDEN / f"{name}.gguf", "token_embd.weight")[::16], logits[f"{name}_rows"], atol=1e-4
    )
    found = logits_of(GOLDEN / f"{name}.gguf", logits["tokens"])
    assert (found - logits[name]).std() < 0.004 * logits[name].std()
