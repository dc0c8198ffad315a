"""Estimates never decide between tokens: the index against the plain head, on seeded weights."""

import json
import os
import sys
from pathlib import Path

import numpy as np
import pytest
from frozen_vocab.runtime.server import serving
from frozen_vocab.runtime.tools import own_environment
from support.commands import run
from support.indexed import complete, index_of, logits_of
from support.ordinary import N_SPECIAL, TOKENS, word
from support.upstream import compile_against

PROMPT = [1, 700, 9000, 4321]
SOME = np.random.default_rng(0).choice(np.arange(N_SPECIAL, TOKENS), 40, replace=False).tolist()
GRAMMAR = "root ::= (" + " | ".join(f'"{word(token)}"' for token in SOME) + "){99}"
NO_CUTS = {"top_k": 0, "top_p": 1, "min_p": 0}
SETTINGS = {
    "greedy": {},
    "default sampling": {"temperature": 0.8},
    "grammar": {"grammar": GRAMMAR},
    "wide grammar": {"grammar": 'root ::= (" a" [a-c] [a-z] [a-z]){99}'},
    "schema": {"json_schema": {"type": "array", "items": {"type": "integer"}, "minItems": 30}},
    "lifts": {"logit_bias": [[token, 60] for token in SOME]},
    "lifts and samples": {"logit_bias": [[token, 60] for token in SOME], "temperature": 1},
    "bans all but a few": {"logit_bias": [[token, False] for token in range(TOKENS) if token not in SOME]},
    "bans half": {"logit_bias": [[token, -99] for token in range(0, TOKENS, 2)]},
    "penalties": {"repeat_penalty": 3, "presence_penalty": 9},
    "rewards": {"presence_penalty": -60},
    "dry": {"dry_multiplier": 5, "dry_allowed_length": 1},
    "hot": NO_CUTS | {"temperature": 5},
    "hot before min-p": {"samplers": ["temperature", "min_p"], "temperature": 9},
    "top-n-sigma": NO_CUTS | {"top_n_sigma": 3, "temperature": 1},
    "typical": NO_CUTS | {"typical_p": 0.5, "temperature": 1},
}


@pytest.fixture(
    scope="module", params=["llama", *(pytest.param(name, marks=pytest.mark.slow) for name in ("gemma2", "phi2"))]
)
def servers(request, tools, indexed):
    model, flags = indexed(request.param), ["-c", 1024, "-np", 4, "--no-kv-unified"]
    with serving(tools, model, flags, index_of(model)) as own_environment, serving(tools, model, flags) as plain:
        yield own_environment, plain


def ask(servers, **settings):
    request = {"prompt": PROMPT, "n_predict": 16, "temperature": 0, "seed": 7, "return_tokens": True}
    return [server.request("/completion", request | {"cache_prompt": False} | settings) for server in servers]


@pytest.mark.parametrize("settings", SETTINGS)
def test_the_same_tokens(servers, settings):
    found, wanted = ask(servers, **SETTINGS[settings])
    assert len(wanted["tokens"]) > 5
    assert found["tokens"] == wanted["tokens"]


@pytest.mark.parametrize("count", [1, 100, 5000])
def test_banning_the_leaders(servers, count):
    first = ask(servers, n_probs=count, n_predict=1)[1]["completion_probabilities"][0]["top_logprobs"]
    found, wanted = ask(servers, logit_bias=[[entry["id"], False] for entry in first])
    assert found["tokens"] == wanted["tokens"] != []


@pytest.mark.parametrize("count", [1, 10, 3000])
def test_probabilities_are_exact(servers, count):
    found, wanted = (
        [entry["logprob"] for step in answer["completion_probabilities"] for entry in step["top_logprobs"]]
        for answer in ask(servers, n_probs=count, n_predict=4)
    )
    assert len(wanted) == 4 * count
    assert found == pytest.approx(wanted, abs=1e-5)
    assert servers[0].request("/props")["code_index"]


@pytest.mark.parametrize("version", [1, 2])
def test_mirostat(servers, version):
    found, wanted = ask(servers, mirostat=version, temperature=1, ignore_eos=True)
    assert found["tokens"] == wanted["tokens"] != ask(servers, ignore_eos=True)[1]["tokens"]


def shown_after_sampling(servers, **settings):
    settings = {"temperature": 1, "n_predict": 3, "post_sampling_probs": True} | settings
    return [
        {(at, top["id"]): top["prob"] for at, step in enumerate(steps) for top in step["top_probs"]}
        for steps in (answer["completion_probabilities"] for answer in ask(servers, **settings))
    ]


def test_the_probabilities_of_a_few_labels(servers):
    labels = {*SOME[:6], *ask(servers, n_predict=1)[1]["tokens"]}
    bans = [[token, False] for token in range(TOKENS) if token not in labels]
    found, wanted = shown_after_sampling(servers, logit_bias=bans, n_probs=7, top_p=1, min_p=0)
    assert len(wanted) == 3 * 7
    assert found == pytest.approx(wanted, rel=1e-3)


def test_min_keep(servers):
    found, wanted = shown_after_sampling(servers, min_keep=1500, n_probs=1500, top_k=0, top_p=1, min_p=0.5)
    assert len(wanted) == 3 * 1500
    assert found == pytest.approx(wanted, rel=1e-3)


def test_a_long_list_of_likely_tokens(servers):
    found, wanted = (
        [[top["id"] for top in step["top_logprobs"]] for step in answer["completion_probabilities"]]
        for answer in ask(servers, n_probs=100, n_predict=32)
    )
    assert found == wanted
    assert np.shape(wanted) == (32, 100)


def test_four_slots_under_a_grammar(servers):
    prompts = [[1, *range(500 * n, 500 * n + n)] for n in (3, 1, 4, 2)]
    found, wanted = ([one["tokens"] for one in answer] for answer in ask(servers, prompt=prompts, grammar=GRAMMAR))
    assert found == wanted
    assert len(set(map(tuple, wanted))) == 4


@pytest.mark.parametrize("kind", ["Q8_0", "Q5_0"])
def test_a_prompt_in_several_pieces_keeps_its_bits(tools, indexed, kind):
    model, flags = indexed("llama", kind), ["-c", 512, "-ub", 101]
    settings = {"prompt": [1, *range(300, 550)], "temperature": 50, "top_k": 5, "n_probs": 5, "n_predict": 2}
    with serving(tools, model, flags, index_of(model)) as own_environment, serving(tools, model, flags) as plain:
        found, wanted = ask([own_environment, plain], post_sampling_probs=True, min_p=0, top_p=1, **settings)
    assert len(wanted["completion_probabilities"][0]["top_probs"]) == 5
    assert found["completion_probabilities"] == wanted["completion_probabilities"]


def test_an_index_that_is_overwritten_while_it_serves(tools, copied):
    with serving(tools, copied, ["-c", 256], index_of(copied)) as server:
        (wanted,) = ask([server])
        for content in (index_of(copied).read_bytes()[::-1], b""):
            index_of(copied).write_bytes(content)
            assert ask([server])[0]["tokens"] == wanted["tokens"] != []


@pytest.mark.slow
def test_threads_that_sample_one_context(tools, indexed, tmp_path):
    program = compile_against(tools, Path(__file__).with_name("threads.cpp"), tmp_path / "threads")
    for index in (index_of(indexed()), None):
        assert run(program, indexed(), env=own_environment(index)).stdout == "0 of 64 draws differ\n"


def test_backend_sampling(tools, indexed):
    lifts = [flag for token in SOME for flag in ("--logit-bias", f"{token}+60")]
    text, (_, line) = complete(tools, indexed(), "--backend-sampling", *lifts)
    assert "plain head, because a backend sampler" in line
    assert text == complete(tools, indexed(), *lifts, FV_INDEX="off")[0]
    with serving(tools, indexed(), ["-bs"], index_of(indexed())) as backend, serving(tools, indexed()) as plain:
        found, wanted = ask([backend, plain])
        assert found["tokens"] == wanted["tokens"] != []


def test_the_bindings(tools, indexed):
    def answers(index):
        settings = os.environ | {"LLAMA_CPP_LIB_PATH": str(tools), "FV_INDEX": index}
        script = Path(__file__).with_name("bindings.py")
        result = run(sys.executable, script, indexed(), json.dumps([PROMPT, SOME, GRAMMAR]), env=settings)
        return json.loads(result.stdout), result.stderr

    (found, log), (wanted, _) = answers(""), answers("off")
    assert "code index: using" in log
    assert found["texts"] == wanted["texts"]
    assert found["estimated"] == {"interleaved": [True] * 6, "in pieces": [False] * 17, "alone": [True]}
    for key in ("logits", "rows", "logprobs"):
        assert np.array(found[key]) == pytest.approx(np.array(wanted[key]), abs=1e-4), key
    assert found["after a ban"] == wanted["after a ban"]
    assert wanted["logits"][-1] == pytest.approx(logits_of(indexed(), [1])[0, SOME], abs=0.02)
