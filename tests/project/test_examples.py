"""The examples, on tiny models."""

import os
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from support.commands import FV, fv, run
from support.tiny import PROSE

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).parents[2] / "examples"
ENVIRONMENT = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}


@pytest.mark.parametrize("arm", "BC")
def test_the_python_bindings(tools, trained, tmp_path, arm):
    fv("convert", trained(arm), model := tmp_path / "model.gguf")
    script = [sys.executable, EXAMPLES / "llama_cpp_python.py", model, "The value of"]
    text = run(*script).stdout
    assert len(text) > 40
    assert text.strip() == run(*FV, "run", model, "-p", "The value of", "-n", 32, "--temp", 0).stdout.strip()


def test_the_benchmark_in_slices(tools, trained, tmp_path):
    fv("convert", trained("A"), model := tmp_path / "model.gguf")
    report = run(sys.executable, EXAMPLES / "bench_in_slices.py", 0.2, "-p 0 -n 8", *[f"{tools}={model}"] * 2).stdout
    assert re.fullmatch(r" *[\d.]+ tok/s +1\.00x .*\n *[\d.]+ tok/s +[\d.]+x .*\n", report)


def test_a_against_c(stock_tools, trained, tmp_path):
    report = run(EXAMPLES / "a_against_c.sh", trained("A"), trained("C"), tmp_path / "a b", env=ENVIRONMENT).stdout
    assert report.count("They agree") == 2
    assert "decode, tok/s" in report


def test_a_model_beside_its_frozen_self(stock_tools, trained, donor, tmp_path):
    report = run(EXAMPLES / "a_against_c.sh", trained("A"), tmp_path, env=ENVIRONMENT).stdout
    assert all(words in report for words in ("mean KL", "b.gguf: ", "loss per token", "peak memory"))
    (tmp_path / "frozen").rename(tmp_path / "512")
    script = [sys.executable, EXAMPLES / "frozen_results.py", trained("A"), tmp_path, 512, donor / "corpus.txt"]
    assert re.search(r"corpus: KL +\| +0.000 \| +0.0\d\d \| +0.0\d\d \|", run(*script).stdout)
    assert (tmp_path / "loss-by-bits.png").read_bytes().startswith(b"\x89PNG")


def test_the_papers_tables_on_an_imitation_of_the_release(trained, donor, tmp_path):
    release = tmp_path / "release"
    for folder in ("tables", "data", "final/armA", "final/armB", "final/armC"):
        (release / folder).mkdir(parents=True)
    for arm in "ABC":
        tensors = load_file(trained(arm) / "model.safetensors")
        tensors.pop("table", None)
        save_file(tensors, release / f"final/arm{arm}/model.safetensors")
        shutil.copy(donor / "config.json", release / f"final/arm{arm}")
    shutil.copy(donor / "codes.npz", release / "tables")
    counts = shutil.copy(trained("A") / "token_counts.npy", release / "tables")
    np.save(release / "data/val.npy", np.load(trained("A") / "validation.npy").astype(np.uint32))
    command = [EXAMPLES / "paper_tables.sh", release, donor, counts, tmp_path / "work"]
    report = run(*command, env=ENVIRONMENT | {"TASKS": ""}).stdout
    assert (report.count("They agree"), report.count("words added"), report.count("loss per character")) == (3, 3, 4)
    assert "seen 10-99 times" in report


def test_index_quality(indexed, tmp_path):
    (text := tmp_path / "some text").write_text(PROSE[:2000], "utf-8")
    report = run(sys.executable, EXAMPLES / "index_quality.py", indexed(), text).stdout
    same, divergence, name = report.splitlines()[1].split(maxsplit=2)
    assert (same, name) == ("100.0%", str(text))
    assert 0 < float(divergence) < 0.005
