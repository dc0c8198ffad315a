import functools
import os

import pytest
import torch
from frozen_vocab import convert, freeze, index
from frozen_vocab.benchmark.qwen import Mix, write_qwen
from frozen_vocab.building.build import Build
from frozen_vocab.runtime.ggml import Ggml
from safetensors.torch import save_file
from support import real, tiny
from support.commands import fv, run
from support.ordinary import WIDTH, tensors_of, write_model
from support.qwen import KINDS, LOW_BITS, SHAPES
from support.sharing import filled_once

if "PYTEST_XDIST_WORKER" in os.environ:
    # The workers share the cores, where a thread that spins only delays the one that it waits for.
    os.environ["OMP_WAIT_POLICY"] = "passive"
    torch.set_num_threads(1)
os.environ.pop("FV_INDEX", None)
os.environ["FV_OVERSUBSCRIBE"] = "1"  # so that a test of many threads gets them


@pytest.fixture(scope="session")
def shared(tmp_path_factory):
    """Gives a folder that is filled once in a run, and that tests must not change."""
    own = tmp_path_factory.getbasetemp()
    root = own.parent if "PYTEST_XDIST_WORKER" in os.environ else own
    return lambda name, fill: filled_once(root / name, fill)


@pytest.fixture(scope="session")
def tools():
    return Build().ensure()


@pytest.fixture(scope="session")
def stock_tools():
    return Build(stock=True).ensure()


@pytest.fixture(scope="session")
def tiny_folder(tmp_path_factory):
    """Gives an arm's checkpoint, which tests must not change."""
    return functools.cache(lambda arm: tiny.write_folder(tmp_path_factory.mktemp(f"tiny{arm}"), arm))


@pytest.fixture(scope="session")
def tiny_gguf(tiny_folder, tmp_path_factory):
    @functools.cache
    def make(arm, outtype="f16", ternary="2bit"):
        path = tmp_path_factory.mktemp("gguf") / f"{arm}.gguf"
        convert(tiny_folder(arm), path, outtype=outtype, ternary=ternary)
        return path

    return make


@pytest.fixture(scope="session")
def real_gguf(shared):
    def make(name, outtype="f16"):
        def fill(folder):
            convert(getattr(real, name)(), folder / f"{name}.gguf", outtype=outtype)

        return shared(f"{name}-{outtype}", fill) / f"{name}.gguf"

    return make


@pytest.fixture(scope="session")
def indexed(shared, tools):
    """Gives a seeded model with its index beside it. Every matrix, the head too, has the type asked for."""

    def make(architecture="llama", kind="F16", width=WIDTH):
        def fill(folder):
            model = write_model(folder / "f16.gguf", architecture, tensors_of(architecture, width))
            run(tools / "llama-quantize", "--pure", "--output-tensor-type", kind, model, folder / "model.gguf", kind)
            index(folder / "model.gguf")

        return shared(f"indexed-{architecture}-{kind}-{width}", fill) / "model.gguf"

    return make


@pytest.fixture(scope="session")
def qwen(tmp_path_factory, tools):
    """A type that Python cannot pack comes from ggml, or from llama-quantize."""

    @functools.cache
    def make(shape, kind, as_floats=False):
        path = tmp_path_factory.mktemp("qwen") / "model.gguf"
        if kind in (*LOW_BITS, "Q8_0", "F32"):
            write_qwen(path, SHAPES[shape], KINDS[kind], as_floats)
        elif kind.startswith(("IQ1", "IQ2", "IQ3", "Q2_K", "Q3_K", "MX", "NV")) and "K_" not in kind and not as_floats:
            write_qwen(path, SHAPES[shape], Mix({"": KINDS[kind]}, Ggml(tools)))
        else:
            source = make(shape, kind) if as_floats else make(shape, "F32")
            run(tools / "llama-quantize", "--allow-requantize", source, path, "F32" if as_floats else kind)
        return path

    return make


@pytest.fixture(scope="session")
def frozen(shared):
    """Gives a seeded model of that architecture, and the same with a frozen vocabulary."""

    def make(architecture="gemma2", width=WIDTH):
        def fill(folder):
            write_model(folder / "plain.gguf", architecture, tensors_of(architecture, width, tokens=9001))
            freeze(folder / "plain.gguf", folder / "frozen.gguf", tokens=1024, weight_bits=7)

        folder = shared(f"frozen-{architecture}-{width}", fill)
        return folder / "plain.gguf", folder / "frozen.gguf"

    return make


@pytest.fixture(scope="session")
def donor(tmp_path_factory):
    """A folder with an embedding, the tiny config and tokenizer, its codes, and a corpus."""
    folder = tiny.write_folder(tmp_path_factory.mktemp("donor"), "A")
    embedding = torch.randn(tiny.TOKENS, tiny.DONOR_WIDTH, generator=torch.Generator().manual_seed(0))
    save_file(
        {"transformer.wte.weight": embedding * torch.linspace(1, 3, tiny.DONOR_WIDTH) + 2}, folder / "model.safetensors"
    )
    fv("codes", folder, folder / "codes.npz", "--bits", 128)
    (folder / "corpus.txt").write_text(" ".join(tiny.PROSE.split())[:200_000], "utf-8")
    return folder


@pytest.fixture(scope="session")
def training(donor):
    """The arguments of a short run."""

    def arguments(arm, out, *flags, data=donor / "corpus.txt"):
        inputs = ["--tokenizer", donor, "--codes", donor / "codes.npz", "--config", donor]
        return ["train", data, "-o", out, "--arm", arm, *inputs, "--context", 64, "--batch-size", 8, *flags]

    return arguments


@pytest.fixture(scope="session")
def trained(training, shared):
    """Gives an arm's trained folder, which tests must not change."""
    return lambda arm: shared(f"trained{arm}", lambda folder: fv(*training(arm, folder, "--steps", 250)))
