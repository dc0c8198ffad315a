"""Checkpoints as transformers' own kind of model."""

import shutil
import sys
from pathlib import Path

import frozen_vocab
import numpy as np
import pytest
import torch
from support.agreement import random_tokens, reference_logits, rms_error
from support.commands import run
from support.pretrained import write_pretrained
from support.tiny import TOKENS
from transformers import AutoModelForCausalLM, AutoTokenizer

IDS = random_tokens(30, TOKENS)


@torch.no_grad()
def logits(model, ids=IDS):
    return model(torch.tensor(ids)[None]).logits[0].float().numpy()


@pytest.mark.parametrize("kind", ["A", "B", "C", "bitnet"])
def test_load_and_save(tiny_folder, tmp_path, kind):
    source = write_pretrained(tmp_path / "in", kind, "dividing") if kind == "bitnet" else tiny_folder(kind)
    model = frozen_vocab.load(source)
    assert rms_error(logits(model), reference_logits(source, IDS)) < 0.03
    model(torch.tensor(IDS)[None], labels=torch.tensor(IDS)[None]).loss.backward()
    torch.optim.SGD(model.parameters(), 0.05).step()
    assert rms_error(logits(model), reference_logits(source, IDS)) > 0.3
    model.save_pretrained(tmp_path / "saved")
    assert rms_error(logits(model), reference_logits(tmp_path / "saved", IDS)) < 0.03


@pytest.mark.parametrize("arm", "BC")
def test_from_pretrained_generates(tiny_folder, tmp_path, arm):
    frozen_vocab.load(tiny_folder(arm)).save_pretrained(tmp_path)
    model, prompt = AutoModelForCausalLM.from_pretrained(tmp_path), AutoTokenizer.from_pretrained(tmp_path)("The value")
    ids = model.generate(torch.tensor([prompt["input_ids"]]), min_new_tokens=20, max_new_tokens=20)[0].numpy()
    wanted = reference_logits(tiny_folder(arm), ids)[-21:-1]
    wanted[:, 0] = -np.inf  # the end of text is ruled out
    assert (wanted.max(1) - wanted[np.arange(20), ids[-20:]]).max() < 0.1
    narrow = AutoModelForCausalLM.from_pretrained(tmp_path, dtype="bfloat16", device_map="cpu")
    assert (narrow.dtype, rms_error(logits(narrow), logits(model)) < 1) == (torch.bfloat16, True)


def test_a_folder_of_version_1(tmp_path):
    golden = Path(__file__).parents[1] / "golden/1"
    saved, model = (
        np.load(golden / "logits.npz"),
        frozen_vocab.load(shutil.copytree(golden / "checkpoint", tmp_path / "c")),
    )
    assert rms_error(logits(model, saved["tokens"]), saved["C"]) <= 0.002


@pytest.mark.slow
def test_the_import_decides_and_its_order_does_not(tiny_folder, tmp_path):
    frozen_vocab.load(tiny_folder("C")).save_pretrained(tmp_path)
    auto, load = "from transformers import AutoModelForCausalLM as Auto", f"Auto.from_pretrained({str(tmp_path)!r})"
    light = "import sys, frozen_vocab; assert 'transformers' not in sys.modules"
    assert "CodeHead" in run(sys.executable, "-c", f"{light}; {auto}; print({load})").stdout
    script = f"{auto}\ntry: {load}\nexcept ValueError as error: print(error)\nimport frozen_vocab; print({load})"
    before, _, after = run(sys.executable, "-c", script).stdout.partition("ForCausalLM(")
    assert "`frozen_vocab`" in before
    assert "CodeHead" in after
