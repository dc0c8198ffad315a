"""B and C in llama.cpp's own tools and in its clients."""

import json
import math
import os
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import openai
import pytest
import torch
from frozen_vocab.checkpoint.load import Hints, load_checkpoint
from frozen_vocab.pytorch.model import load_model
from frozen_vocab.runtime.server import HOST, serving
from support.agreement import llama_logits
from support.commands import FV, fv, refusal, run
from support.gguf_edit import edited
from support.kernels import native_variants
from support.tiny import PROSE, TINY, byte_level_json, tensors_of, write_folder
from tokenizers import Tokenizer

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # the client's view of the plain completion route

PROMPTS = ["The water cycle", "A class", "When an exception is raised in a function, the caller", "if"]
# Random weights would otherwise write broken UTF-8, which the tools each show in their own way.
LETTERS = "root ::= [a-z ]{400}"
GREEDY = {"temperature": 0, "n_predict": 20, "grammar": LETTERS}


@pytest.fixture(scope="module", params="BC")
def arm(request):
    return request.param


@pytest.fixture(scope="module")
def server(tools, tiny_gguf, arm, tmp_path_factory):
    flags = ["-np", 4, "-c", 1024, "--swa-full", "--slot-save-path", tmp_path_factory.mktemp("slots")]
    with serving(tools, tiny_gguf(arm), flags) as running:
        yield running


def client_of(server):
    http = openai.DefaultHttpxClient(trust_env=False)
    return openai.OpenAI(base_url=f"http://{HOST}:{server.port}/v1", api_key="none", http_client=http)


def complete(server, prompt, **options):
    body = GREEDY | {"cache_prompt": False}
    return client_of(server).completions.create(model="", prompt=prompt, max_tokens=20, extra_body=body, **options)


def reference(folder):
    return load_model(load_checkpoint(folder, Hints()))


def encode(text):
    return Tokenizer.from_str(byte_level_json()).encode(text).ids


def test_streaming_and_a_grammar(server):
    whole = complete(server, PROMPTS[0]).choices[0].text
    assert re.fullmatch("[a-z ]{20,}", whole)
    assert "".join(chunk.choices[0].text for chunk in complete(server, PROMPTS[0], stream=True)) == whole


@pytest.mark.parametrize("cache", ["--kv-unified", "--no-kv-unified"])
def test_four_requests_at_once(tools, tiny_gguf, arm, cache):
    """Their probabilities too, since random weights often write the same letters whatever came before."""

    def ask(prompt):
        answers = server.request("/completion", GREEDY | {"prompt": prompt, "n_probs": 1, "cache_prompt": False})
        answers = sorted(answers, key=lambda answer: answer["index"]) if isinstance(prompt, list) else [answers]
        return np.array([[token["logprob"] for token in answer["completion_probabilities"]] for answer in answers])

    # At f16, ggml rounds B's products differently for each batch size, which can swap two nearly equal tokens.
    with serving(tools, tiny_gguf(arm, "f32"), ["-np", 4, "-c", 1024, cache]) as server:
        alone = np.concatenate(list(map(ask, PROMPTS)))
        with ThreadPoolExecutor(4) as pool:
            assert np.concatenate(list(pool.map(ask, PROMPTS))) == pytest.approx(alone, abs=0.1)
        # One request with four prompts is sure to put them in one batch.
        assert ask(PROMPTS) == pytest.approx(alone, abs=0.1)
    assert min(np.abs(alone[n] - alone[n - 1]).max() for n in range(4)) > 1


def test_every_tool_continues_the_prompt(server, tools, tiny_gguf, arm):
    wanted = complete(server, PROMPTS[0]).choices[0].text
    flags = ["-p", PROMPTS[0], "-n", 20, "--temp", 0, "--grammar", LETTERS]
    assert run(*FV, "run", tiny_gguf(arm), *flags).stdout.startswith(PROMPTS[0] + wanted)
    assert run(tools / "llama-completion", "-m", tiny_gguf(arm), *flags).stdout.startswith(PROMPTS[0] + wanted)
    assert wanted.strip() in run(tools / "llama-cli", "-m", tiny_gguf(arm), *flags, "--single-turn").stdout
    messages = [{"role": "user", "content": PROMPTS[0]}]
    chat = client_of(server).chat.completions.create(model="", messages=messages, max_tokens=20, extra_body=GREEDY)
    assert chat.choices[0].message.content.strip() == wanted.strip()


def test_saving_and_restoring_state(server):
    def ask(prompt, slot):
        return server.request("/completion", GREEDY | {"prompt": prompt, "id_slot": slot, "return_tokens": True})

    start = encode(PROSE[:200])
    longer = start + ask(start, 0)["tokens"]
    assert server.request("/slots/0?action=save", {"filename": "state"})["n_saved"] > len(start)
    wanted = ask(longer, 0)["tokens"]
    server.request("/slots/0?action=erase", {})
    server.request("/slots/1?action=restore", {"filename": "state"})
    resumed = ask(longer, 1)
    assert resumed["timings"]["prompt_n"] == 1
    assert resumed["tokens"] == wanted


def test_embeddings(tools, tiny_folder, tiny_gguf, arm):
    with serving(tools, tiny_gguf(arm), ["--embeddings", "--pooling", "mean"]) as server:
        answers = client_of(server).embeddings.create(model="", input=PROMPTS).data
    for prompt, answer in zip(PROMPTS, answers, strict=True):
        wanted = reference(tiny_folder(arm)).hidden(torch.tensor([encode(prompt)]))[0].mean(0).numpy()
        assert np.dot(answer.embedding, wanted / np.linalg.norm(wanted)) > 0.999


def test_perplexity(tools, tiny_folder, tiny_gguf, tmp_path, arm):
    (tmp_path / "text").write_text(PROSE[:5000], "utf-8")
    report = run(tools / "llama-perplexity", "-m", tiny_gguf(arm), "-f", tmp_path / "text", "-c", 64, "--chunks", 8)
    found = float(re.search(r"Final estimate: PPL = ([\d.]+)", report.stdout + report.stderr)[1])
    rows, model = torch.tensor(encode(PROSE[:5000])[: 8 * 64]).view(8, 64), reference(tiny_folder(arm))
    logits = model.logits(model.hidden(rows))[:, 32:-1]  # the tool scores each row's second half
    wanted = torch.nn.functional.cross_entropy(logits.flatten(0, 1), rows[:, 33:].flatten())
    assert math.log(found) == pytest.approx(float(wanted), abs=0.02)


def test_logits_land_in_their_rows_however_a_batch_is_cut(tools, tiny_gguf, tmp_path):
    """A piece that has all of a batch's rows writes them in place, and the others are copied."""
    (tmp_path / "text").write_text(PROSE[:5000], "utf-8")
    command = [tools / "llama-perplexity", "-m", tiny_gguf("C"), "-f", tmp_path / "text", "-c", 64, "--chunks", 3]
    saved = set()
    for batch, piece in [(64, 64), (64, 32), (64, 16), (48, 16), (128, 64)]:
        run(*command, "-b", batch, "-ub", piece, "--save-all-logits", tmp_path / "logits")
        saved.add((tmp_path / "logits").read_bytes())
    assert len(saved) == 1


def test_a_backend_sampler_sees_the_logits(tools, tiny_gguf, arm):
    command = [tools / "llama-completion", "-m", tiny_gguf(arm), "-p", "The", "-n", 20, "--temp", 0, "--ignore-eos"]
    assert run(*command, "--backend-sampling").stdout == run(*command).stdout


def test_a_context_shift_leaves_a_model_that_sees_only_its_window_unmoved(tools, tmp_path, arm):
    """Shifting turns the cached keys, which shows as soon as it is done wrongly."""
    config = replace(TINY, windowed=(True, True), window=40, context=512)
    fv("convert", write_folder(tmp_path, arm, config=config), tmp_path / "model.gguf", "--outtype", "f32")
    prompt, answers = encode(PROSE[:3000])[:250], []
    request = {
        "prompt": prompt,
        "n_predict": 12,
        "temperature": 0,
        "n_probs": 1,
        "grammar": LETTERS,
    }
    for context in (256, 512):
        with serving(
            tools, tmp_path / "model.gguf", ["-np", 1, "-c", context, "--context-shift", "--swa-full"]
        ) as server:
            answers.append(server.request("/completion", request))
    assert [answer.get("truncated") for answer in answers] == [True, False], answers
    shifted, whole = ([token["logprob"] for token in answer["completion_probabilities"]] for answer in answers)
    assert len(whole) == 12
    assert shifted == pytest.approx(whole, abs=0.1)


@pytest.mark.parametrize("keys", [{"general.alignment": 1}, {"@.context_length": 1}])
def test_odd_files_that_are_valid_run(tools, tiny_gguf, tmp_path, arm, keys):
    flags = ["-p", "a", "-n", 1, "--temp", 0, "--grammar", LETTERS]
    odd = edited(tiny_gguf(arm), tmp_path / "odd.gguf", keys)
    found, wanted = (run(tools / "llama-completion", "-m", model, *flags).stdout for model in (odd, tiny_gguf(arm)))
    assert found == wanted


def test_a_split_file_loads(tools, tmp_path, arm):
    config = replace(TINY, width=72)  # whose norms end between two lines
    fv("convert", write_folder(tmp_path, arm, tensors_of(arm, config), config), tmp_path / "whole.gguf")
    run(tools / "llama-gguf-split", "--split-max-tensors", 20, tmp_path / "whole.gguf", tmp_path / "part")
    ids = encode(PROMPTS[2])
    assert np.array_equal(*(llama_logits(tmp_path / name, ids) for name in ("whole.gguf", "part-00001-of-00002.gguf")))


@pytest.mark.slow
def test_two_contexts_in_one_process(tools, tiny_gguf, indexed):
    script, environment = Path(__file__).with_name("two_contexts.py"), {"LLAMA_CPP_LIB_PATH": str(tools)}
    report = run(sys.executable, script, tiny_gguf("C"), tiny_gguf("B"), indexed(), env=os.environ | environment)
    for alone, together in json.loads(report.stdout):
        assert together == alone
        assert alone[0] != alone[1]


@pytest.mark.slow
def test_bench_reports_each_model_on_its_build(stock_tools, tiny_gguf, tmp_path):
    models = [tiny_gguf("A"), tiny_gguf("C")]
    report = json.loads(fv("bench", *models, "-r", 2, "--json", "--plot", tmp_path / "plot.png").stdout)
    first, ours, second = report["models"]
    assert [model["build"] for model in report["models"]] == ["stock", "patched", "patched"]
    assert (ours["model"], ours["index"]) == (first["model"], None)
    assert {"cpu", "kernel", "threads", "commit"} <= report.keys()
    for key in ("decode", "prefill", "generation", "first_token", "peak_memory"):
        assert second[key]["ratio"] == pytest.approx(np.mean(np.divide(second[key]["runs"], first[key]["runs"])))
    assert second["file_size"]["median"] == models[1].stat().st_size / 1e6
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
    table = fv("bench", models[1], "-r", 1, "--full").stdout
    for row in ("share of read limit", "decode at depth 1,024, tok/s", "server generation, tok/s", "8 streams, tok/s"):
        assert re.search(rf"(?m)^{row} +[1-9]?[\d,.]+", table)


@pytest.mark.slow
def test_bench_takes_another_build_as_a_column(stock_tools, tiny_gguf, tmp_path):
    """It has only some of our tools, as forks do."""
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/llama-bench").symlink_to(stock_tools / "llama-bench")
    report = json.loads(
        fv(
            "bench", tiny_gguf("A"), tiny_gguf("C"), "-r", 1, "--against", tmp_path, "--only", "generation", "--json"
        ).stdout
    )
    assert [model["build"] for model in report["models"]] == ["stock", str(tmp_path), "patched", "patched"]
    assert report["models"][1]["decode"]["median"] > 0
    assert report["models"][1]["generation"] is None
    assert "holds no llama-bench" in refusal("bench", tiny_gguf("A"), "--against", tiny_gguf("A").parent)


@pytest.mark.slow
def test_bench_times_every_kernel(tools):
    rates = json.loads(fv("bench", "--kernels", "--json").stdout)
    assert {rate["variant"] for rate in rates} == native_variants(tools).keys()
    assert all(rate["gb_per_s"] > 0 and rate["read_gb_per_s"] > 0 for rate in rates)
    assert len({(rate["variant"], rate["kernel"], rate["batch"]) for rate in rates}) == len(rates)
