"""Our kernels on the cases of the pinned llama.cpp's own tests: each operation, and each architecture."""

import re
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from frozen_vocab.errors import FrozenVocabError
from frozen_vocab.formats import residuals
from frozen_vocab.formats.gguf_copy import write_copy
from frozen_vocab.formats.gguf_file import GgufFile
from frozen_vocab.freezing.plan import Table
from frozen_vocab.freezing.table import FrozenTable
from frozen_vocab.indexing.head import Head
from frozen_vocab.runtime.probe import Probe
from support.agreement import random_tokens
from support.commands import run
from support.kernels import FORMATS
from support.upstream import upstream_test

pytestmark = pytest.mark.slow

TYPES = "|".join(name.lower().replace("_k", "_K") for name in FORMATS)
SMALL, MEDIUM = r"\d{1,2}", r"\d{1,3}"
# ggml's reference code takes minutes over the largest cases, so these keep the others.
OPERATIONS = {
    "MUL_MAT": rf"type_a=({TYPES}),type_b=f32,m={MEDIUM},n={SMALL},k=\d{{1,4}},bs=\[1,1\]",
    "MUL_MAT_ID": rf"type_a=({TYPES}),type_b=f32,n_mats={SMALL},n_used=\d,b=\d,m={MEDIUM},n={SMALL},k={MEDIUM},",
    "MUL_MAT_HADAMARD": rf"m={MEDIUM},n={SMALL},",
    "FLASH_ATTN_EXT": rf"hsk=(64|80|192),hsv=\d+,nh=\d,.*,kv={MEDIUM},nb=(\d|32),.*type_K=(f16|q8_0),type_V=(f16|q8_0)",
    "RMS_NORM,RMS_NORM_MUL_ADD": "",
    "ROPE": "type=f32",
    "SWIGLU,GEGLU": "type=f32",
    "SSM_CONV": "",
    "GATED_DELTA_NET": "",
}
# These see later tokens too, so their logits depend on the batch.
NOT_CAUSAL = ("dream", "llada", "rnd1")
# These compute some attention with ggml's matmuls, which round by the batch's size.
OWN_ATTENTION = ("grok", "inkling2", "metis16", "minimax-01", "minimax-m3")


@pytest.mark.parametrize("operations", OPERATIONS)
def test_backend_ops(shared, tools, operations):
    program = upstream_test(shared, tools, "test-backend-ops", "-O1")
    result = run(program, "-b", "CPU", "-o", operations, "-p", OPERATIONS[operations] or ".")
    passed, count = map(int, re.search(r"(\d+)/(\d+) tests passed", result.stdout).groups())
    assert passed == count >= 10


def nmse(found, wanted):
    return np.square(found - wanted).sum() / np.square(wanted).sum()


@pytest.fixture(scope="module")
def architectures(shared, tools, tmp_path_factory):
    folder = tmp_path_factory.mktemp("architectures")
    run(upstream_test(shared, tools, "test-llama-archs"), "-o", folder, "-s", 1)
    yield sorted(folder.iterdir())
    shutil.rmtree(folder)


def test_every_architecture(architectures, monkeypatch):
    def logits(model, kernel, **options):
        monkeypatch.setenv("FV_KERNEL", kernel)
        with Probe(model, context=256, **options) as probe:
            return np.stack(list(probe.logits(random_tokens(24, probe.vocabulary_size))))

    def is_as_close_to_f32(model, found, stocks):
        """Where the 16-bit cache alone moves ggml's logits by more than the limit, as it does on Gemma 4."""
        exact = logits(model, "ggml", threads=1, options=["--cache-type", "f32", "--flash-attn", "0"])
        return nmse(stocks, exact) > 1e-8 and nmse(found, exact) <= 1.25 * nmse(stocks, exact)

    models, faults = architectures, []
    for model in models:
        try:
            wanted, found = logits(model, "ggml", threads=1), logits(model, "", threads=3)
            if not (nmse(found, wanted) <= 1e-8 or is_as_close_to_f32(model, found, wanted)):
                faults.append(f"{model.stem} differs from ggml")
            if model.stem.startswith(NOT_CAUSAL):
                continue
            alone = logits(model, "", batch=1, threads=1)
            if not model.stem.startswith(OWN_ATTENTION):
                faults += [] if np.array_equal(found, alone) else [f"{model.stem} depends on the batch"]
            elif not nmse(alone, logits(model, "ggml", batch=1, threads=1)) <= 1e-8:
                faults.append(f"{model.stem} differs from ggml token by token")
        except FrozenVocabError as error:
            faults.append(f"{model.stem}: {error}")
    assert faults == []
    assert len(models) > 100


def write_frozen(path, file, tools):
    """These models have no tokenizer to sample with, so the hidden states are random. Returns the tables' names."""
    head, replaced = "output" if "output.weight" in file.tensors else "token_embd", {}
    with ThreadPoolExecutor(1) as pool:
        for name in (name for name in residuals.TABLES if f"{name}.weight" in file.tensors):
            rows = Head(file, f"{name}.weight", tools)
            table = Table(name, rows.tokens, rows.width, 0, name == head, weight_bits=16, code_bits=64)
            states = np.random.default_rng(0).standard_normal((2000, rows.width), np.float32)
            replaced[f"{name}.weight"] = FrozenTable(table, rows, pool).fit(states, np.ones(rows.tokens), lambda _: 0)
        write_copy(path, [file], replaced, {residuals.VERSION_KEY: 1, residuals.FEWEST_ROWS_KEY: 64}, lambda _: 0)
    return replaced.keys()


def test_every_architecture_takes_a_frozen_vocabulary(architectures, tools, tmp_path):
    """Six bits leave a thousandth of a row's variance as error."""
    faults, names = [], set()
    for model in architectures:
        try:
            names |= write_frozen(tmp_path / "frozen.gguf", GgufFile(model), tools)
            with Probe(model, context=256) as plain, Probe(tmp_path / "frozen.gguf", context=256) as frozen:
                ids = random_tokens(12, plain.vocabulary_size)
                error = nmse(np.stack(list(frozen.logits(ids))), np.stack(list(plain.logits(ids))))
            faults += [] if 0 < error < 0.02 else [f"{model.stem} has an error of {error}"]
        except FrozenVocabError as error:
            faults.append(f"{model.stem}: {error}")
    assert faults == []
    assert len(names) == 3
