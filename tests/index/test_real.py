"""Real weights, on text that tuned nothing."""

import json
import os
import re

import numpy as np
import pytest
from frozen_vocab.runtime.probe import Probe
from frozen_vocab.runtime.server import serving
from support import real
from support.commands import FV, peak_megabytes, run
from support.indexed import divergences, index_of, logits_of

pytestmark = pytest.mark.slow

SCHEMA = {
    "type": "object",
    "properties": {"city": {"type": "string"}, "year": {"type": "integer"}, "ωμέγα": {"enum": ["жук", "猫", "قمر"]}},
    "required": ["city", "year", "ωμέγα"],
}


@pytest.fixture(scope="session")
def real_indexed(tools, shared, real_gguf):
    def make(name):
        def fill(folder):
            (folder / "model.gguf").symlink_to(real.gemma_gguf() if name == "gemma" else real_gguf(name, "q8_0"))
            (folder / "peak").write_text(str(peak_megabytes(*FV, "index", folder / "model.gguf")))

        return shared(f"indexed-{name}", fill) / "model.gguf"

    return make


@pytest.mark.parametrize("name", ["gemma", "smollm"])
def test_size_and_quality(real_indexed, name):
    model, same = real_indexed(name), []
    assert index_of(model).stat().st_size <= 22e6
    assert float((model.parent / "peak").read_text()) <= 2000
    with Probe(model, 64, 16) as plain, Probe(model, 64, 16, index=index_of(model)) as indexed:
        for kind, path in real.held_out_texts().items():
            ids = plain.encode(path.read_text("utf-8")[:2000], as_prompt=True)[:64]
            wanted, found = (np.stack(list(probe.logits(ids))) for probe in (plain, indexed))
            assert 0 < divergences(found, wanted).mean() <= 0.005, kind
            same += list(found.argmax(1) == wanted.argmax(1))
    assert np.mean(same) >= 0.998


@pytest.mark.parametrize(
    "code",
    [
        'import re\n\n__all__ = ["Error", "reader", "writer", "Dialect", "excel"]',
        'rows = [[model["name"], model["type"], model["build"]] for model in report["models"]]',
        'a = d["x"]["y"] + d["z"]["w"]\nb = [d["x"], d["y"]]\nf(d["x"], d["z"])',
    ],
)
def test_like_tokens_that_the_codes_miss_together(real_indexed, code):
    """The ways to close a string lie many spreads above their estimates."""
    model = real_indexed("gemma")
    with Probe(model, context=1) as probe:
        ids = probe.encode(code, as_prompt=True)
    assert divergences(logits_of(model, ids, index_of(model)), logits_of(model, ids)).max() < 0.02


def test_long_prompts_give_the_plain_heads_tokens_and_probabilities(tools, real_indexed):
    model, text, answers = real_indexed("gemma"), real.held_out_texts()["English"].read_text("utf-8"), []
    for index in (index_of(model), None):
        with serving(tools, model, ["-c", 1024, "-np", 1], index) as server:
            request = {"n_predict": 1, "n_probs": 5, "temperature": 0, "cache_prompt": False}
            for length in (100, 700, 1500, 3200):
                answer = server.request("/completion", request | {"prompt": text[:length].rpartition(" ")[0]})
                answers.append(
                    {top["id"]: top["logprob"] for top in answer["completion_probabilities"][0]["top_logprobs"]}
                )
    for found, wanted in zip(answers[:4], answers[4:], strict=True):
        assert list(found) == list(wanted)
        errors = np.subtract(list(found.values()), list(wanted.values()))
        assert np.ptp(errors) < 1e-4  # the tail's estimated mass shifts all five alike
        assert abs(errors[0]) < 0.05


def test_rare_tokens_of_the_context_are_exact(real_indexed):
    model, words = real_indexed("gemma"), np.random.default_rng(0).integers(50_000, 250_000, 24).tolist()
    ids = [2, *words, 107, *words]
    found, wanted = (logits_of(model, ids, index)[len(words) :] for index in (index_of(model), None))
    assert np.array_equal(found[:, words], wanted[:, words])
    assert np.array_equal(found.argmax(1), wanted.argmax(1))


def test_gemma_gives_the_plain_heads_tokens_under_constraints(tools, real_indexed):
    model, flags = real_indexed("gemma"), ["-c", 512, "-np", 1]
    rare = np.random.default_rng(0).integers(100_000, 250_000, 30).tolist()
    request = {"prompt": "The oldest city is", "n_predict": 20, "temperature": 0, "return_tokens": True}
    request |= {"cache_prompt": False}
    with serving(tools, model, flags, index_of(model)) as indexed, serving(tools, model, flags) as plain:
        leaders = plain.request("/completion", request | {"n_probs": 3000, "n_predict": 1})
        for settings in (
            {},
            {"grammar": "root ::= [а-я]{60}"},
            {"json_schema": SCHEMA},
            {"logit_bias": [[token, 40] for token in rare]},
            {"logit_bias": [[each["id"], False] for each in leaders["completion_probabilities"][0]["top_logprobs"]]},
        ):
            found, wanted = (server.request("/completion", request | settings)["tokens"] for server in (indexed, plain))
            assert found == wanted != [], json.dumps(settings)[:60]


def test_perplexity_and_embeddings_are_unchanged(tools, real_indexed):
    model, text = real_indexed("smollm"), real.held_out_texts()["English"]
    perplexities, embeddings = [], []
    for index in (index_of(model), None):
        command = [tools / "llama-perplexity", "-m", model, "-f", text, "-c", 128, "-b", 16, "--chunks", 2]
        report = run(*command, env=os.environ | {"FV_INDEX": str(index or "off")})
        perplexities.append(re.search(r"Final estimate: (.*)", report.stdout + report.stderr)[1])
        with serving(tools, model, ["--embeddings", "--pooling", "none", "-c", 256], index) as server:
            embeddings.append(server.request("/embeddings", {"input": "The water cycle"})[0]["embedding"])
    assert perplexities[0] == perplexities[1]
    assert embeddings[0] == embeddings[1]
