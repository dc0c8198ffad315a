"""Our defaults lie below the user's settings from every source, and no option is dropped."""

import json
import os
import shutil

import frozen_vocab
import numpy as np
import pytest
from frozen_vocab import FrozenVocabError
from support.commands import FV, fv, run
from support.gguf_edit import edited
from support.ordinary import tensors_of, write_model
from support.serving import ask, fv_serve, slots_of

EOS_KEY = "tokenizer.ggml.add_eos_token"
SHORT = ["-n", 1, "--grammar", 'root ::= "z"']


def with_config(folder, text, **variables):
    (folder / "llama.cpp").mkdir()
    (folder / "llama.cpp/config.ini").write_text(f"[*]\n{text}\n")
    return os.environ | {"XDG_CONFIG_HOME": str(folder)} | variables


def test_the_slots_come_from_any_source(indexed, tmp_path):
    environment = with_config(tmp_path, "ctx-size = 512\nparallel = 1")
    for flags, variables, wanted in [
        ([], {}, (1, 512)),
        ([], {"LLAMA_ARG_N_PARALLEL": "2"}, (2, 256)),
        (["-np", 1, "-c", 256], {"LLAMA_ARG_N_PARALLEL": "2"}, (1, 256)),
    ]:
        with fv_serve(indexed(), *flags, environment=environment | variables) as server:
            assert slots_of(server) == wanted


def test_run_follows_config_and_variables(instruct, tmp_path):
    environment = with_config(tmp_path, "display-prompt = true\nescape = false")
    shown = run(*FV, "run", instruct, r"a\tb", *SHORT, env=environment).stdout
    assert shown == "user says a\\tbz\n"
    noisy = run(*FV, "run", instruct, "a", *SHORT, env=os.environ | {"LLAMA_ARG_LOG_VERBOSITY": "3"})
    assert "sampler seed" in noisy.stderr


def test_python_finds_the_key_and_prefix_of_a_config(tiny_gguf, tmp_path, monkeypatch):
    monkeypatch.setenv(
        "XDG_CONFIG_HOME", with_config(tmp_path, "api-key = secret\napi-prefix = /mine")["XDG_CONFIG_HOME"]
    )
    with frozen_vocab.serve(tiny_gguf("C")) as server:
        assert server.url.endswith("/mine/v1")
        assert server.complete("a", grammar='root ::= "z"') == "z"


def test_a_pipe_that_a_flag_names_is_read_once(tiny_gguf):
    script = """"$@" --grammar-file <(echo 'root ::= "yes"')"""
    assert run("bash", "-c", script, "bash", *FV, "run", tiny_gguf("C"), "a").stdout == "ayes\n"


def test_our_own_servers_take_none_of_the_users_settings(tiny_folder, tiny_gguf, tmp_path, monkeypatch):
    variables = {"LLAMA_API_KEY": "a", "LLAMA_ARG_API_PREFIX": "/b", "LLAMA_ARG_CTX_SIZE": "nonsense"}
    for name, value in with_config(tmp_path, "api-key = c\nlora = absent", **variables).items():
        monkeypatch.setenv(name, value)
    assert "They agree" in fv("verify", tiny_folder("A"), tiny_gguf("A"), "--tokens", 8).stdout


@pytest.mark.slow
def test_nor_does_a_stock_server(stock_tools, indexed, tmp_path, monkeypatch):
    for name, value in with_config(tmp_path, "api-key = c", LLAMA_API_KEY="a").items():
        monkeypatch.setenv(name, value)
    report = json.loads(fv("bench", indexed(), "--only", "server_generation", "-r", 1, "--json").stdout)
    assert all(model["server_generation"]["median"] > 0 for model in report["models"])


def test_a_model_from_a_variable(tiny_gguf):
    with fv_serve(environment=os.environ | {"LLAMA_ARG_MODEL": str(tiny_gguf("C"))}) as server:
        assert server.request("/props")["model_path"] == str(tiny_gguf("C"))


@pytest.mark.parametrize("source", ["--models-dir", "--models-preset"])
def test_a_router(tiny_gguf, tmp_path, source):
    shutil.copy(tiny_gguf("C"), tmp_path / "mine.gguf")
    (tmp_path / "presets.ini").write_text(f"[mine]\nmodel = {tmp_path / 'mine.gguf'}\n")
    with fv_serve(source, tmp_path if source == "--models-dir" else tmp_path / "presets.ini") as server:
        request = {"model": "mine", "prompt": "a", "grammar": 'root ::= "z"'}
        assert server.request("/completion", request)["content"] == "z"


def test_shards_that_lie_anywhere(tools, tiny_gguf, tmp_path):
    run(tools / "llama-gguf-split", "--split-max-tensors", 10, tiny_gguf("A"), tmp_path / "m")
    first, *others = sorted(tmp_path.iterdir())
    (tmp_path / "elsewhere").mkdir()
    moved = ",".join(str(part.rename(tmp_path / "elsewhere" / part.name)) for part in others)
    assert run(*FV, "run", first, "a", "--shard", moved, *SHORT).stdout == "az\n"


def test_an_embedding_keeps_its_eos_and_takes_its_dimensions(tmp_path):
    plain = write_model(tmp_path / "plain.gguf", tensors=tensors_of("llama", width=64, tokens=500))
    with frozen_vocab.serve(
        edited(plain, tmp_path / "m.gguf", {EOS_KEY: True}), "--embeddings", "--pooling", "last"
    ) as server:

        def embedding(text, **options):
            return ask(server, "/v1/embeddings", {"input": text} | options)["data"][0]["embedding"]

        ids = ask(server, "/tokenize", {"content": "a"})["tokens"]
        assert (whole := embedding("a")) == embedding([1, *ids, 2]) != embedding([1, *ids])
        assert embedding("a", dimensions=8) == pytest.approx(whole[:8] / np.linalg.norm(whole[:8]), abs=1e-6)
        for wrong in (0, 65, "8"):
            refusal = ask(server, "/v1/embeddings", {"input": "a", "dimensions": wrong})
            assert "from 1 to 64" in refusal["error"]["message"]


@pytest.mark.parametrize(
    ("flags", "has_eos"), [([], False), (["--embeddings"], True), (["--override-kv", f"{EOS_KEY}=bool:true"], True)]
)
def test_only_generation_loses_an_early_files_eos(tiny_gguf, tmp_path, flags, has_eos):
    with fv_serve(edited(tiny_gguf("A"), tmp_path / "m.gguf", {EOS_KEY: True}), *flags) as server:
        last = server.request("/tokenize", {"content": "a", "add_special": True})["tokens"][-1]
        assert (last != server.request("/tokenize", {"content": "a"})["tokens"][-1]) == has_eos


def test_python_options_are_used_or_refused(instruct):
    with frozen_vocab.serve(instruct) as server:
        short = {"grammar": 'root ::= "z"'}
        messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "a"}]
        assert server.chat("a", system="Be brief.", **short).usage == server.chat(messages, **short).usage
        assert server.chat("a", **short).usage != server.chat(messages, **short).usage
        for call, options, words in [
            (server.chat, {"temprature": 0}, "no option .temprature"),
            (server.complete, {"system": "a"}, "no option .system"),
            (server.chat, {"logprobs": True}, "probabilities"),
        ]:
            with pytest.raises(FrozenVocabError, match=words):
                call("a", **options)


def test_run_refuses_a_system_prompt_that_it_would_drop(tiny_gguf):
    assert "needs a chat template" in run(*FV, "run", tiny_gguf("C"), "a", "-sys", "b", check=False).stderr


@pytest.mark.parametrize("kind", ["prompt cache", "slot"])
def test_a_saved_state_serves_only_its_own_model(tmp_path, kind):
    own, other = (
        write_model(tmp_path / f"{seed}.gguf", tensors=tensors_of("llama", 64, 500, seed)) for seed in range(2)
    )
    if kind == "prompt cache":
        words = ["some words", "--prompt-cache", tmp_path / "kept", "-n", 8, "--temp", 0]
        wanted = run(*FV, "run", own, *words).stdout
        refused = run(*FV, "run", other, *words, check=False)
        assert (refused.returncode, refused.stdout) == (1, "")
        assert "not saved by this model" in refused.stderr
        assert run(*FV, "run", own, *words).stdout == wanted
        return
    for model, action, works in [(own, "save", True), (other, "restore", False), (own, "restore", True)]:
        with fv_serve(model, "--slot-save-path", tmp_path) as server:
            server.request("/completion", {"prompt": "a b", "n_predict": 1, "id_slot": 0})
            assert ("error" not in server.request(f"/slots/0?action={action}", {"filename": "kept"})) == works
