"""Training that starts from a trained model."""

import json
import re
import shutil
from pathlib import Path

import pytest
from frozen_vocab import convert, evaluate
from support.commands import fv, refusal
from support.pretrained import write_pretrained

pytestmark = pytest.mark.slow


def start(donor, source, out, *flags):
    """The validation loss before the first step, and after the last."""
    result = fv("train", donor / "corpus.txt", "-o", out, "--init", source, "--steps", 20, "--context", 64, *flags)
    losses = list(map(float, re.findall(r"validation loss ([\d.]+)", result.stderr)))
    return losses[0], losses[-1]


def final_loss(folder):
    return json.loads((folder / "training.json").read_text())["validation_loss"]


@pytest.mark.parametrize("arm", "ABC")
def test_a_finished_run_goes_on(donor, trained, tmp_path, arm):
    before, after = start(donor, trained(arm), tmp_path)
    assert before == pytest.approx(final_loss(trained(arm)), abs=1e-3)
    assert after < before
    assert convert(tmp_path, tmp_path / "out.gguf").arm == arm


@pytest.mark.parametrize(
    ("source", "arm", "flags"), [("B", "C", []), ("C", "B", []), ("A", "B", []), ("A", "C", ["--codes"])]
)
def test_another_arm_starts_well_ahead_of_random_weights(donor, trained, training, tmp_path, source, arm, flags):
    before, after = start(
        donor, trained(source), tmp_path / "run", "--arm", arm, *flags, *[donor / "codes.npz"] * len(flags)
    )
    fv(*training(arm, tmp_path / "random", "--steps", 20))
    assert before < json.loads((tmp_path / "run/training.json").read_text())["prior_loss"] + 0.01
    assert after < final_loss(tmp_path / "random") - 0.1
    assert convert(tmp_path / "run", tmp_path / "out.gguf").arm == arm
    fv("verify", tmp_path / "run", tmp_path / "out.gguf")


@pytest.mark.parametrize("arm", "AC")
def test_a_packed_ternary_model_with_its_template_and_licence(donor, tmp_path, arm):
    source = write_pretrained(tmp_path / "in", "bitnet", "dividing")
    (source / "tokenizer_config.json").write_text('{"chat_template": "{{ messages[0].content }}"}')
    (source / "README.md").write_text("---\nlicense: mit\n---\n")
    before, _ = start(donor, source, tmp_path / "run", "--arm", arm)
    (own,) = evaluate(source, data=tmp_path / "run/validation.npy", context=64)
    assert arm == "C" or before == pytest.approx(own.loss.per_token, abs=0.05)
    assert convert(tmp_path / "run", tmp_path / "out.gguf").license == "mit"
    assert "chat_template" in (tmp_path / "run/tokenizer_config.json").read_text()


def test_a_folder_of_version_1(donor, tmp_path):
    start(donor, Path(__file__).parents[1] / "golden/1/checkpoint", tmp_path, "--steps", 2)
    assert convert(tmp_path, tmp_path / "out.gguf").arm == "C"


def test_what_cannot_be(donor, trained, tmp_path):
    command = ["train", donor / "corpus.txt", "--steps", 2, "--context", 64, "--learning-rate", 0.001, "-o"]
    source = shutil.copytree(trained("B"), tmp_path / "b")
    assert "a folder of its own" in refusal(*command, source, "--init", source, "--force")
    assert "has no embedding" in refusal(*command, tmp_path / "run", "--init", source, "--arm", "A")
    assert "pass --arm" in refusal(*command, tmp_path / "run", "--tokenizer", donor)
    fv(*command, tmp_path / "run", "--init", source, "--arm", "C")
    assert "differs in init" in refusal(*command, tmp_path / "run", "--init", trained("C"))
