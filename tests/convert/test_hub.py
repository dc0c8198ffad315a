"""The real Hub client against a stand-in on loopback."""

import numpy as np
import pytest
import torch
from frozen_vocab import inspect
from support.commands import FV, run
from support.hub import serving_hub
from support.tiny import tensors_of, write_folder


@pytest.fixture
def hub(tmp_path):
    root, tensors = tmp_path / "repository", tensors_of("C")
    (root / "tables").mkdir(parents=True)
    np.savez(root / "tables" / "codes.npz", np.packbits(tensors.pop("table").numpy() > 0, axis=1))
    (root / "README.md").write_text("---\nlicense: cc-by-nc-4.0\n---\n")
    write_folder(root / "C", "C")
    for step in ("00100", "07820"):
        torch.save({"model": tensors}, root / "C" / f"step_{step}.pt")
    with serving_hub(root) as server:
        yield server


def convert(hub, source, **options):
    return run(*FV, "convert", source, "out.gguf", cwd=hub.root.parent, env=hub.environment, **options)


def test_only_what_is_needed_is_downloaded(hub, tmp_path):
    convert(hub, "hf://lab/release/C/step_07820.pt")
    assert hub.fetched == {"C/step_07820.pt", "C/config.json", "C/tokenizer.json", "tables/codes.npz", "README.md"}
    info = inspect(tmp_path / "out.gguf")
    assert (info.arm, info.license, info.source_url) == ("C", "cc-by-nc-4.0", "https://huggingface.co/lab/release")


@pytest.mark.parametrize(
    ("source", "revision"),
    [("models/lab/release", "main"), ("lab/release@refs/pr/1", "refs%2Fpr%2F1"), ("lab/release@a%2Fb", "a%2Fb")],
)
def test_the_hubs_own_forms_of_address(hub, source, revision):
    convert(hub, f"hf://{source}/C/step_07820.pt")
    assert f"/lab/release/resolve/{revision}/C/step_07820.pt" in hub.paths


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("hf://lab/gated/C", "is gated"),
        ("lab/missing", "not found on the Hub"),
        ("hf://lab/release/D", "has no D"),
        ("hf://lab/release@absent", "has no revision absent"),
        ("hf://datasets/lab/release", "is a dataset"),
        ("hf://release", "hf://OWNER/NAME"),
    ],
)
def test_a_repository_that_cannot_be_had(hub, source, words):
    result = convert(hub, source, check=False)
    assert result.returncode == 1
    assert words in result.stderr
    assert "Traceback" not in result.stderr


@pytest.mark.slow
@pytest.mark.parametrize("state", ["offline", "down", "failing"])
def test_without_the_hub_its_cache_serves(hub, tmp_path, state):
    convert(hub, "hf://lab/release/C/step_07820.pt")
    wanted = (tmp_path / "out.gguf").read_bytes()
    (tmp_path / "out.gguf").unlink()
    hub.environment["HF_HUB_OFFLINE"], hub.is_failing = str(int(state == "offline")), True
    if state == "down":
        hub.shutdown()
        hub.server_close()
    assert "could not be reached" in convert(hub, "lab/other", check=False).stderr
    assert "cached copy of lab/release has no D" in convert(hub, "hf://lab/release/D", check=False).stderr
    assert "in its cache" in convert(hub, "hf://lab/release/C/step_07820.pt").stderr
    assert (tmp_path / "out.gguf").read_bytes() == wanted
