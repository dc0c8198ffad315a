"""`fv index`, on seeded weights."""

import json
import re
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import frozen_vocab
import numpy as np
import pytest
from frozen_vocab.outputs import replacing
from support import tiny
from support.commands import FV, fv, refusal, run
from support.hub import serving_hub
from support.indexed import complete, index_of
from support.ordinary import tensors_of, write_model


def split(tools, model, folder):
    folder.mkdir()
    run(tools / "llama-gguf-split", "--split-max-tensors", 4, "--no-tensor-first-split", model, folder / "model")
    return sorted(folder.iterdir())


def test_it_reports_and_changes_nothing_else(copied, indexed):
    index_of(copied).unlink()
    result = fv("index", copied)
    assert copied.read_bytes() == indexed().read_bytes()
    assert sorted(copied.parent.iterdir()) == [copied, index_of(copied)]
    assert re.search(r"same top token +100.0%\nmean KL +0.00\d\d nats\nexpected gain +up to \d", result.stdout)
    assert "100%" in result.stderr


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.slow
def test_the_same_model_gives_the_same_index(indexed, tmp_path, threads):
    report = frozen_vocab.index(indexed(), tmp_path / "other", threads=threads)
    assert (tmp_path / "other").read_bytes() == index_of(indexed()).read_bytes()
    assert (report.path, report.size) == (str(tmp_path / "other"), (tmp_path / "other").stat().st_size)
    assert 0 < report.mean_kl < 0.005


def test_it_needs_no_torch(copied):
    script = "import sys, frozen_vocab; frozen_vocab.index(sys.argv[1]); print(*sys.modules)"
    assert not {"torch", "transformers", "scipy"} & set(run(sys.executable, "-c", script, copied).stdout.split())


def test_a_split_model_by_any_of_its_parts(tools, indexed, tmp_path):
    parts = split(tools, indexed(), tmp_path / "parts")
    assert len(parts) > 2
    fv("index", parts[-1])
    assert index_of(parts[0]).read_bytes() == index_of(indexed()).read_bytes()
    assert "using" in complete(tools, parts[0])[1][0]
    assert frozen_vocab.inspect(parts[0]).index.fits
    parts[1].unlink()
    assert f"{parts[1].name} is missing" in refusal("index", parts[0])


@pytest.mark.slow
def test_a_split_model_on_the_hub(tools, indexed, tmp_path):
    parts = split(tools, indexed(), tmp_path / "repository")
    with serving_hub(tmp_path / "repository") as hub:
        report = json.loads(run(*FV, "index", "hf://lab/model", "--json", env=hub.environment).stdout)
        assert hub.fetched == {part.name for part in parts}
        shutil.copy(indexed(), tmp_path / "repository" / "other.gguf")
        assert "other.gguf. Name one" in run(*FV, "index", "hf://lab/model", env=hub.environment, check=False).stderr
    assert "using" in complete(tools, report["model"], FV_INDEX_FOLDER=Path(report["path"]).parent)[1][0]
    Path(report["path"]).unlink()


def test_converting_and_indexing_at_once(tmp_path):
    config = replace(tiny.TINY, width=128)
    folder = tiny.write_folder(tmp_path / "a", "A", config=config, tokens=3000)
    assert "same top token" in fv("convert", folder, tmp_path / "a.gguf", "--outtype", "f16", "--index").stdout
    assert frozen_vocab.inspect(tmp_path / "a.gguf").index.fits


def test_a_frozen_model_needs_none(tiny_folder, tmp_path):
    assert "Made no index" in fv("convert", tiny_folder("B"), tmp_path / "b.gguf", "--index").stdout
    assert "needs no index" in refusal("index", tmp_path / "b.gguf")
    assert not index_of(tmp_path / "b.gguf").exists()


def test_a_head_too_small_to_gain_is_left_alone(tools, tiny_gguf, tmp_path):
    model = tmp_path / shutil.copy(tiny_gguf("A"), tmp_path)
    assert "gains nothing" in fv("index", model).stdout
    (line,) = complete(tools, model)[1]
    assert "quicker to read whole" in line


@pytest.mark.parametrize(
    ("architecture", "keys", "words"),
    [
        ("chameleon", {}, "rearranges its logits"),
        ("llama", {"attention.causal": False}, "does not generate text"),
        ("llama", {"embedding_length": 16_384}, "past the limit of 8,192"),
        ("llama", {"block_count": 3}, "cannot be loaded"),
    ],
)
@pytest.mark.slow
def test_models_that_cannot_have_one(tmp_path, architecture, keys, words):
    model = write_model(tmp_path / "model.gguf", architecture, keys=keys)
    assert words in refusal("index", model)
    assert list(tmp_path.iterdir()) == [model]


def test_weights_that_are_not_finite(tmp_path):
    tensors = tensors_of("llama")
    tensors["output.weight"][9000, 5] = np.nan
    assert "not finite" in refusal("index", write_model(tmp_path / "model.gguf", tensors=tensors))


@pytest.mark.slow
def test_one_that_fails_its_check_is_used_only_by_name(tools, tmp_path):
    """No code of 512 bits describes rows with 768 equally strong directions."""
    tensors = tensors_of("llama", width=768, tokens=40_000)
    tensors["output.weight"] = np.random.default_rng(0).standard_normal((40_000, 768), np.float32) / 20
    model = write_model(tmp_path / "model.gguf", tensors=tensors)
    report = frozen_vocab.index(model)
    assert not report.passed_check
    assert report.mean_kl > 0.01
    assert "failed its check" in frozen_vocab.inspect(model).index.problem
    assert "failed its check" in complete(tools, model)[1][0]
    assert "using" in complete(tools, model, FV_INDEX=index_of(model))[1][0]


def test_a_full_disk_is_named(tools, copied):
    assert "No space left" in run(tools / "fv-sample", "states", copied, 1, 32, "/dev/full", check=False).stderr
    with pytest.raises(frozen_vocab.FrozenVocabError, match=r"No space left.*Free some space"), replacing(copied):
        np.zeros(1 << 20).tofile("/dev/full")


def test_wrong_files_and_outputs(copied, tmp_path):
    (notes := tmp_path / "notes").write_text("mine")
    assert "not a GGUF" in refusal("index", notes)
    assert "Name its model" in refusal("index", index_of(copied))
    assert "one of the inputs" in refusal("index", copied, "-o", copied, "--force")
    assert "--force" in refusal("index", copied, "-o", notes)
    assert notes.read_text() == "mine"


def test_inspect_shows_an_index_and_whether_it_fits(copied):
    for given in (copied, index_of(copied)):
        assert re.search(r"bits +512\nindex agreement +100.0% .*\nindex fits +yes", fv("inspect", given).stdout)
    write_model(copied, tensors=tensors_of("llama", seed=1))
    for given in (copied, index_of(copied)):
        assert re.search(r"index fits +no: it was made for other weights", fv("inspect", given).stdout)
    fv("index", copied)
    assert json.loads(fv("inspect", copied, "--json").stdout)["index"]["fits"]


@pytest.mark.slow
def test_bench_shows_an_indexed_model_beside_its_plain_self(stock_tools, indexed):
    plain, ours, faster = json.loads(fv("bench", indexed(), "-r", 1, "--json").stdout)["models"]
    assert (plain["build"], plain["index"]) == ("stock", None)
    assert (ours["build"], ours["index"]) == ("patched", None)
    assert (faster["build"], faster["index"]) == ("patched", str(index_of(indexed())))
    extra = faster["file_size"]["median"] - plain["file_size"]["median"]
    assert extra == pytest.approx(index_of(indexed()).stat().st_size / 1e6)
