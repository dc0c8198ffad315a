"""`fv run`, `fv chat` and `fv serve`, and the folder of tools behind them."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest
from frozen_vocab import convert
from frozen_vocab.runtime.server import HOST, Server
from support.commands import FV, run
from support.hub import serving_hub
from support.tiny import write_folder

LETTERS = "root ::= [a-z]{400}"
GREEDY = ["-n", 12, "--temp", 0, "--grammar", LETTERS]


@pytest.fixture(scope="module")
def instruct(tmp_path_factory):
    folder = write_folder(tmp_path_factory.mktemp("instruct"), "A")
    template = "{% for message in messages %}{{ message.role }} says {{ message.content }}{% endfor %}"
    (folder / "tokenizer_config.json").write_text(json.dumps({"chat_template": template}))
    return convert(folder, folder / "model.gguf").path


def test_run_prints_only_the_text(tiny_gguf):
    result = run(*FV, "run", tiny_gguf("C"), "-p", "The", *GREEDY)
    assert re.fullmatch(r"The[a-z]{12,}\s*", result.stdout)
    assert result.stderr == ""
    assert "eval time" in run(*FV, "run", tiny_gguf("C"), "-p", "The", *GREEDY, "--perf").stderr


def test_an_instruct_model_gets_its_template(instruct):
    by_hand = run(*FV, "run", instruct, "-p", "user says hello", *GREEDY, "-no-cnv").stdout
    answer = by_hand.removeprefix("user says hello").strip()
    assert run(*FV, "run", instruct, "-p", "hello", *GREEDY).stdout.strip() == answer != ""
    assert answer in run(*FV, "chat", instruct, "-p", "hello", *GREEDY, "--single-turn").stdout


@pytest.mark.parametrize("path", ["", "/c.gguf"])
def test_a_model_on_the_hub(tiny_gguf, tmp_path, path):
    (tmp_path / "repository").mkdir()
    shutil.copy(tiny_gguf("C"), tmp_path / "repository/c.gguf")
    with serving_hub(tmp_path / "repository") as hub:
        found = run(*FV, "run", f"hf://lab/model{path}", "-p", "The", *GREEDY, env=hub.environment).stdout
    assert found == run(*FV, "run", tiny_gguf("C"), "-p", "The", *GREEDY).stdout


def test_serve_holds_eight_clients_on_loopback(tiny_gguf):
    """Together they write six times the model's context."""
    with socket.create_server((HOST, 0)) as free:
        server = Server(free.getsockname()[1])
    with subprocess.Popen(
        [*FV, "serve", tiny_gguf("C"), "--port", str(server.port)], stderr=subprocess.DEVNULL
    ) as process:
        try:
            while not server.is_ready():
                assert process.poll() is None
                time.sleep(0.05)
            listening = [c.laddr for c in psutil.Process(process.pid).net_connections() if c.status == "LISTEN"]
            assert listening == [(HOST, server.port)]
            assert server.request("/props")["total_slots"] == 8
            request = {"prompt": "The", "n_predict": 200, "grammar": "root ::= [a-z]{1000} [a-z]{1000}"}
            with ThreadPoolExecutor(8) as pool:
                answers = list(pool.map(lambda _: server.request("/completion", request), range(8)))
            assert [answer.get("tokens_predicted") for answer in answers] == [200] * 8
        finally:
            process.terminate()


@pytest.mark.slow
@pytest.mark.parametrize("tokenizer", ["tokenizer.json", "tokenizer.model"])
def test_chat_through_the_bindings_continues_a_base_models_prompt(tools, tmp_path, tokenizer):
    convert(write_folder(tmp_path, "C", tokenizer=tokenizer), tmp_path / "c.gguf")
    script = (
        "import json, sys, llama_cpp; model = llama_cpp.Llama(sys.argv[1], verbose=False);"
        f"options = dict(max_tokens=12, temperature=0, grammar=llama_cpp.LlamaGrammar.from_string({LETTERS!r}));"
        "chat = model.create_chat_completion([dict(role='user', content='The value')], **options);"
        "plain = model('The value', **options);"
        "print(json.dumps([[chat['usage'], chat['choices'][0]['message']['content']],"
        "[plain['usage'], plain['choices'][0]['text']]]))"
    )
    environment = os.environ | {"LLAMA_CPP_LIB_PATH": str(tools)}
    chat, plain = json.loads(run(sys.executable, "-c", script, tmp_path / "c.gguf", env=environment).stdout)
    assert chat == plain


def test_the_tools_can_be_moved_and_load_nothing_from_the_current_folder(tools, tiny_gguf, tmp_path):
    moved = shutil.copytree(tools, tmp_path / "moved", symlinks=True)
    for name in ("libggml-cpu-planted.so", "libggml-blas.so", "libstdc++.so.6", "libgomp.so.1"):
        (tmp_path / name).write_text("not a library")
    command = [moved / "llama-completion", "-m", tiny_gguf("C"), "-p", "The", *GREEDY]
    loaded = re.findall(
        r"(?:file=|calling init: )(\S+)",
        run(*command, cwd=tmp_path, env=os.environ | {"LD_DEBUG": "libs,files"}).stderr,
    )
    assert any(name.startswith(f"{moved}/libllama.") for name in loaded)
    assert not {Path(name).parent for name in loaded} & {tools, tmp_path}
