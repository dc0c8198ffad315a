"""`fv serve`, and `frozen_vocab.serve`."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import frozen_vocab
import openai
import psutil
import pytest
from frozen_vocab import FrozenVocabError
from frozen_vocab.runtime.server import HOST, Server, free_port, running
from support.commands import FV, run
from support.kernels import native_variants
from support.serving import ask, fv_serve, wait_until

LETTERS = {"grammar": "root ::= [a-z]{1000} [a-z]{1000}", "temperature": 0}


def test_eight_clients_on_loopback(tiny_gguf):
    """Together they write six times the model's context."""
    with fv_serve(tiny_gguf("C")) as server:
        listening = [c.laddr for c in psutil.net_connections() if c.status == "LISTEN" and c.laddr[1] == server.port]
        assert listening == [(HOST, server.port)]
        assert server.request("/props")["total_slots"] == 8
        with ThreadPoolExecutor(8) as pool:
            request = LETTERS | {"prompt": "The", "n_predict": 200}
            answers = list(pool.map(lambda _: server.request("/completion", request), range(8)))
    assert [answer.get("tokens_predicted") for answer in answers] == [200] * 8


@pytest.mark.parametrize(("flags", "context"), [([], 512), (["-np", 2], 256), (["--no-kv-unified"], 512)])
def test_a_client_can_use_the_context_that_was_asked_for(indexed, flags, context):
    with fv_serve(indexed(), "-c", 512, *flags) as server:
        answer = server.request("/completion", {"prompt": [300] * (context - 9), "n_predict": 1})
        assert answer["tokens_evaluated"] == context - 9
        assert server.request("/props")["default_generation_settings"]["n_ctx"] == context


def test_props_and_chat_show_what_is_in_use(tools, indexed, tiny_gguf):
    with frozen_vocab.serve(tiny_gguf("A")) as server:
        props = ask(server, "/props")
    assert (props["kernels"], props["code_index"]) == (next(iter(native_variants(tools))), None)
    shown = run(*FV, "chat", indexed(), "a", "-n", 1, "-st").stdout
    assert f"speed-ups  : {props['kernels']} kernels; a code index; drafts by lookups" in shown


def test_tools_that_the_template_drops_are_logged(indexed):
    server, tool = Server(free_port()), {"type": "function", "function": {"name": "f", "parameters": {}}}
    request = {"messages": [{"role": "user", "content": "a"}], "max_tokens": 1}
    with running([*FV, "serve", indexed(), "--port", server.port], server) as log:
        for more in ({}, {"tools": [tool]}, {}):
            assert server.request("/v1/chat/completions", request | more)["choices"]
        with server.connect(60) as page:  # which offers tools of its own
            headers = {"X-Conversation-Id": "a"}
            assert page.post("/v1/chat/completions", json=request | {"tools": [tool]}, headers=headers).is_success
    assert log.text().count("cannot show them to the model") == 1


@pytest.mark.filterwarnings("ignore::frozen_vocab.CutAnswerWarning")
def test_python_generates(tiny_gguf):
    flags = ["-n", 9, "--temp", 0, "--grammar", LETTERS["grammar"]]
    wanted = run(*FV, "run", tiny_gguf("C"), "The", "--no-display-prompt", *flags).stdout.strip()
    options = LETTERS | {"max_tokens": 9}
    with frozen_vocab.serve(tiny_gguf("C"), "--api-key", "secret", "--api-prefix", "/mine") as server:
        assert server.complete("The", **options) == wanted
        assert server.chat("The", **options) == wanted
        pieces = list(server.chat([{"role": "user", "content": "The"}], stream=True, **options))
        assert (len(pieces), "".join(pieces)) == (9, wanted)
        with openai.OpenAI(base_url=server.url, api_key="secret") as client:
            answer = client.completions.create(model="any", prompt="The", max_tokens=9, extra_body=LETTERS)
        assert answer.choices[0].text == wanted
        with pytest.raises(FrozenVocabError, match="context"):
            server.complete("The " * 2000)
    with pytest.raises(FrozenVocabError, match="has stopped"):
        server.complete("The")


def test_a_server_that_cannot_start(tiny_gguf):
    with pytest.raises(FrozenVocabError, match="absent"), frozen_vocab.serve(tiny_gguf("A"), "--lora", "absent"):
        pass
    with (
        fv_serve(tiny_gguf("A")) as other,
        pytest.raises(FrozenVocabError, match="in use"),
        frozen_vocab.serve(tiny_gguf("A"), "--port", other.port),
    ):
        pass


def test_it_needs_no_torch_and_dies_with_its_parent(tiny_gguf):
    script = (
        "import sys, frozen_vocab\nwith frozen_vocab.serve(sys.argv[1]):\n    print(*sys.modules, flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", script, tiny_gguf("C")], **pipes) as parent:
        assert not {"torch", "transformers", "scipy"} & set(parent.stdout.readline().split())
        (server,) = psutil.Process(parent.pid).children()
        parent.kill()
    wait_until(lambda: not psutil.pid_exists(server.pid) or server.status() == psutil.STATUS_ZOMBIE)
