"""With FV_KERNEL=ggml the patches change nothing for an ordinary model, and stock llama.cpp refuses ours."""

import os
from pathlib import Path

import pytest
from frozen_vocab.runtime.server import serving
from support.agreement import llama_logits, random_tokens, rms_error
from support.commands import fv, run
from support.pretrained import transformers_logits, write_pretrained
from support.tiny import TOKENS
from support.upstream import upstream_test

pytestmark = pytest.mark.slow

WITH_GGML = os.environ | {"FV_KERNEL": "ggml"}
SAMPLING = {
    "default": {},
    "greedy": {"temperature": 0},
    "hot": {"temperature": 3, "top_k": 100, "top_p": 1, "min_p": 0},
    "wide top-k": {"top_k": 500, "temperature": 2},
    "no top-k": {"top_k": 0},
    "penalties": {"repeat_penalty": 1.8, "presence_penalty": 1, "frequency_penalty": 0.5, "top_k": 3},
    "rewards": {"presence_penalty": -6, "top_k": 2},
    "bias": {"logit_bias": [[40_000, 14], [260, False], [30, -3]], "ignore_eos": True},
    "bias twice": {"logit_bias": [[40_000, 9], [40_000, 9]]},
    "many bans": {"logit_bias": [[token, False] for token in range(0, 40_000, 2)]},
    "dry": {"dry_multiplier": 2.0},
    "mirostat": {"mirostat": 2},
    "temperature first": {"samplers": ["temperature", "top_k"], "temperature": 2},
    "grammar": {"grammar": 'root ::= ([0-9] | "é")+'},
    "probabilities": {"n_probs": 60},
    "probabilities after sampling": {"n_probs": 5, "post_sampling_probs": True},
}


@pytest.fixture(scope="module")
def servers(tools, stock_tools, real_gguf):
    flags = ["-c", 512, "-np", 1]
    with (
        serving(tools, real_gguf("smollm"), flags, environment=WITH_GGML) as patched,
        serving(stock_tools, real_gguf("smollm"), flags) as stock,
    ):
        yield patched, stock


@pytest.mark.parametrize("settings", SAMPLING)
def test_the_same_seed_gives_the_same_tokens(servers, settings):
    request = {"prompt": "The the the water cycle", "n_predict": 24, "seed": 7, "return_tokens": True}
    patched, stock = (server.request("/completion", request | SAMPLING[settings]) for server in servers)
    assert stock["tokens"]
    for key in ("tokens", "content", "completion_probabilities"):
        assert patched.get(key) == stock.get(key)


def test_gemma_gives_the_same_text_and_markers(tools, stock_tools, real_gguf):
    model, request, texts = real_gguf("gemma"), {"prompt": "The water cycle", "n_predict": 24, "seed": 3}, []
    for folder in (tools, stock_tools):
        with serving(folder, model, ["-c", 256], environment=WITH_GGML) as server:
            texts.append(server.request("/completion", request)["content"])
    assert texts[0] == texts[1] != ""
    # Stock's other tools may exit before their log is written.
    flags = ["-m", model, "-p", 0, "-n", 1, "-r", 1, "-v"]
    patched, stock = (run(folder / "llama-bench", *flags) for folder in (tools, stock_tools))

    def markers(result):
        return [line.split("print_info:")[1] for line in result.stderr.splitlines() if " token  " in line]

    # Only stock takes Gemma's HTML tag for an end.
    assert markers(patched) == [line for line in markers(stock) if "'</s>'" not in line] != markers(stock)


@pytest.mark.parametrize("arm", "BC")
def test_stock_refuses_frozen_models(stock_tools, tiny_gguf, arm):
    result = run(stock_tools / "llama-bench", "-m", tiny_gguf(arm), "-v", check=False)
    assert result.returncode == 1
    assert "invalid ggml type 290" in result.stderr


def test_stock_refuses_a_float_bitnet(stock_tools, tmp_path):
    """It would run it with another activation."""
    fv("convert", write_pretrained(tmp_path, "bitnet", tie_word_embeddings=True), tmp_path / "model.gguf")
    assert (
        "wrong number of tensors"
        in run(stock_tools / "llama-bench", "-m", tmp_path / "model.gguf", "-v", check=False).stderr
    )


@pytest.mark.parametrize("build", ["tools", "stock_tools"])
def test_what_stocks_tools_make_of_an_ordinary_model_loads(request, tmp_path, build):
    folder = write_pretrained(tmp_path, "llama", hidden_size=96, intermediate_size=160, vocab_size=TOKENS + 5)
    tools, ids = request.getfixturevalue(build), random_tokens(20, TOKENS)
    fv("convert", folder, model := tmp_path / "model.gguf", "--outtype", "f16")
    run(tools / "llama-quantize", model, tmp_path / "q.gguf", "Q8_0")
    run(tools / "llama-gguf-split", "--split-max-tensors", 12, tmp_path / "q.gguf", tmp_path / "q")
    for name in ("q.gguf", "q-00001-of-00002.gguf"):
        assert rms_error(llama_logits(tmp_path / name, ids), transformers_logits(folder, ids)) < 0.25


def test_an_ordinary_model_of_version_1_can_be_quantised(tools, tmp_path):
    """It names an alignment of 64."""
    model, ids = Path(__file__).parents[1] / "golden/1/A.gguf", [1, 2, 3]
    run(tools / "llama-quantize", "--allow-requantize", model, tmp_path / "q.gguf", "Q8_0")
    assert rms_error(llama_logits(tmp_path / "q.gguf", ids), llama_logits(model, ids)) < 0.25


def test_a_context_of_one_token(stock_tools, tmp_path):
    fv("convert", write_pretrained(tmp_path, "llama", max_position_embeddings=1), tmp_path / "model.gguf")
    run(stock_tools / "llama-completion", "-m", tmp_path / "model.gguf", "-p", "a", "-n", 1)  # it must not abort


@pytest.mark.parametrize("name", ["test-sampling", "test-gguf"])
def test_upstreams_own_tests(shared, tools, name):
    result = run(upstream_test(shared, tools, name), *([1] if name == "test-gguf" else []))
    assert "OK" in result.stdout


def test_upstreams_own_tokenizer_cases(shared, tools):
    program, cases = upstream_test(shared, tools, "test-tokenizer-0"), tools.parents[1] / "src/models"
    vocabularies = [path.with_suffix("") for path in cases.glob("*.gguf.inp") if path.with_suffix("").exists()]
    assert len(vocabularies) > 10
    for vocabulary in vocabularies:
        assert "Tests passed" in run(program, vocabulary).stdout, vocabulary.name


def test_quantizing_an_ordinary_model_gives_the_same_bytes(tools, stock_tools, tiny_gguf, tmp_path):
    for name, folder in (("patched", tools), ("stock", stock_tools)):
        run(folder / "llama-quantize", tiny_gguf("A"), tmp_path / name, "Q4_0")
    assert (tmp_path / "patched").read_bytes() == (tmp_path / "stock").read_bytes()
