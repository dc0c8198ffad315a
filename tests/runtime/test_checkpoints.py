"""`fv run` and `serve()` on a checkpoint, and what the cache then keeps."""

import json
import os
import shutil

import frozen_vocab
import pytest
from frozen_vocab.building.source import cache_path
from safetensors.torch import save_file
from support import tiny
from support.commands import FV, fv, refusal, run
from support.hub import serving_hub

SEEDED = ["-p", "The", "-n", 12, "--temp", 5, "--min-p", 0, "--top-p", 1, "--seed", 1, "--ignore-eos"]


@pytest.fixture(autouse=True)
def own_cache(tools, tmp_path, monkeypatch):
    """It shares the builds, and nothing else."""
    (tmp_path / "cache").mkdir()
    for entry in cache_path().iterdir():
        if entry.name.startswith(("patched", "source")):
            (tmp_path / "cache" / entry.name).symlink_to(entry)
    monkeypatch.setenv("FV_CACHE", str(tmp_path / "cache"))


def test_it_is_converted_once_and_again_when_it_changes(tiny_folder, tiny_gguf, tmp_path):
    folder = shutil.copytree(tiny_folder("A"), tmp_path / "mine")
    first, second = (run(*FV, "run", folder, *SEEDED) for _ in range(2))
    assert first.stdout == second.stdout == run(*FV, "run", tiny_gguf("A", "q8_0"), *SEEDED).stdout
    assert ("Converting" in first.stderr, "Converting" in second.stderr) == (True, False)

    before = (folder / "model.safetensors").stat()
    save_file(tiny.tensors_of("A", seed=1), folder / "model.safetensors")
    os.utime(folder / "model.safetensors", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert run(*FV, "run", folder, *SEEDED).stdout != first.stdout
    assert len(json.loads(fv("list", "--json").stdout)) == 1


def test_list_and_rm(tiny_folder):
    folder = tiny_folder("C")
    assert "Nothing is kept" in fv("list").stdout
    for name in (folder, f"{folder}:F16"):
        with frozen_vocab.serve(name) as client:
            answer = client.complete("The", max_tokens=3, ignore_eos=True)
        assert (answer.finish_reason, isinstance(answer, str)) == ("length", True)
    kept = json.loads(fv("list", "--json").stdout)
    assert [item["name"] for item in kept] == [str(folder), f"{folder}:f16"]
    assert all(item["size"] > 10_000 for item in kept)
    assert "Nothing is kept under the name other" in refusal("rm", folder, "other")
    fv("rm", folder)
    assert [item["name"] for item in json.loads(fv("list", "--json").stdout)] == [f"{folder}:f16"]
    fv("rm", "--all")
    assert json.loads(fv("list", "--json").stdout) == []
    assert (folder / "model.safetensors").is_file()


def test_a_name_on_the_hub(tiny_folder, tmp_path):
    with serving_hub(shutil.copytree(tiny_folder("A"), tmp_path / "repository")) as hub:
        first, second = (run(*FV, "run", "lab/model", *SEEDED, env=hub.environment) for _ in range(2))
    assert first.stdout == second.stdout != ""
    assert "Converting" not in second.stderr
    assert "lab/model" in fv("list").stdout
