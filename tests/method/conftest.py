import functools

import pytest
import torch
from safetensors.torch import save_file
from support.commands import fv
from support.tiny import DONOR_WIDTH, PROSE, TINY, TOKENS, write_folder


@pytest.fixture(scope="session")
def donor(tmp_path_factory):
    """A folder with an embedding, the tiny config and tokenizer, its codes, and a corpus."""
    folder = write_folder(tmp_path_factory.mktemp("donor"), "A")
    embedding = torch.randn(TOKENS, DONOR_WIDTH, generator=torch.Generator().manual_seed(0))
    save_file(
        {"transformer.wte.weight": embedding * torch.linspace(1, 3, DONOR_WIDTH) + 2}, folder / "model.safetensors"
    )
    fv("codes", folder, folder / "codes.npz", "--bits", 128)
    (folder / "corpus.txt").write_text(" ".join(PROSE.split())[:200_000], "utf-8")
    assert TINY.width != DONOR_WIDTH
    return folder


@pytest.fixture(scope="session")
def training(donor):
    """The arguments of a short run."""

    def arguments(arm, out, *flags, data=donor / "corpus.txt"):
        inputs = ["--tokenizer", donor, "--codes", donor / "codes.npz", "--config", donor]
        return ["train", data, "-o", out, "--arm", arm, *inputs, "--context", 64, "--batch-size", 8, *flags]

    return arguments


@pytest.fixture(scope="session")
def trained(training, tmp_path_factory):
    """Gives an arm's trained folder, which tests must not change."""

    @functools.cache
    def train(arm):
        fv(*training(arm, folder := tmp_path_factory.mktemp(f"trained{arm}"), "--steps", 250))
        return folder

    return train
