"""Sampling and the server under ThreadSanitizer."""

import os
import platform
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from frozen_vocab.building.build import Build
from frozen_vocab.runtime.server import Server, free_port, running
from support.commands import run
from support.upstream import compile_against

pytestmark = pytest.mark.platforms

# The sanitizer cannot see into OpenMP's library, nor place its memory under newer kernels' randomised addresses.
OPTIONS = [
    "-DLLAMA_SANITIZE_THREAD=ON",
    "-DGGML_SANITIZE_THREAD=ON",
    "-DGGML_OPENMP=OFF",
    "-DCMAKE_CXX_FLAGS_RELEASE=-O0",
    "-DCMAKE_C_FLAGS_RELEASE=-O1",
]
FIXED_ADDRESSES = ["setarch", platform.machine(), "--addr-no-randomize"]
ENVIRONMENT = os.environ | {"TSAN_OPTIONS": "exitcode=0"}
STOCKS_RACES = (
    "in llama_context::synchronize()",  # every thread that reads logits zeroes the same two counters
    "in common_params::operator=(common_params const&)",  # the server writes its settings back while /health reads them
)


@pytest.fixture(scope="module")
def sanitized():
    return Build(options=OPTIONS, targets=["llama-server"]).ensure()


def races(log):
    found = re.findall(r"SUMMARY: ThreadSanitizer: (.*)", log)
    return [race for race in found if not race.endswith(STOCKS_RACES)]


def test_threads_that_sample_one_context(sanitized, indexed, tmp_path):
    source = Path(__file__).parents[1] / "index/threads.cpp"
    program = compile_against(sanitized, source, tmp_path / "threads", "-fsanitize=thread")
    result = run(*FIXED_ADDRESSES, program, indexed(), env=ENVIRONMENT)
    assert result.stdout == "0 of 64 draws differ\n"
    assert "code index: using" in result.stderr
    assert races(result.stderr) == []


def test_the_server(sanitized, indexed):
    server, draft = Server(free_port()), ["-md", indexed("llama", "Q8_0"), "--spec-type", "draft-simple"]
    command = [sanitized / "llama-server", "-m", indexed(), "--port", server.port, "-c", 512, "-t", 2, *draft]
    request = {"prompt": "a b", "n_predict": 3}
    requests = [
        ("/completion", request),
        ("/completion", request | {"n_probs": 5}),
        ("/completion", request | {"grammar": 'root ::= (" a" [a-z]{3})+'}),
        ("/completion", request | {"logit_bias": [[token, False] for token in range(300, 900)]}),
        ("/tokenize", {"content": "a b c", "with_pieces": True}),
        ("/detokenize", {"tokens": list(range(300, 900))}),
        ("/props", None),
    ]
    with running([*FIXED_ADDRESSES, *command], server, ENVIRONMENT) as log, ThreadPoolExecutor(7) as pool:
        answers = list(pool.map(lambda each: server.request(*each), requests))
    assert not any("error" in answer for answer in answers)
    assert races(log.text()) == []
