"""A failure in llama.cpp is one sentence, with its cause and its remedy."""

import socket

import frozen_vocab
import pytest
from support.commands import FV, fv, run


def sentence(*words):
    result = run(*FV, *words, check=False)
    assert result.returncode == 1
    (line,) = (line for line in result.stderr.splitlines() if " E " in line or line.startswith("Error"))
    assert line.startswith("Error: ")
    return line


def test_a_prompt_that_is_too_long(tiny_gguf):
    assert "shorten it or raise -c" in sentence("run", tiny_gguf("A"), "1 2 3 " * 300)


def test_too_little_memory(tiny_gguf):
    assert "lower the context with -c" in sentence("run", tiny_gguf("A"), "a", "-c", 2_000_000_000, "-fit", "off")


def test_a_port_in_use(tiny_gguf):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"Port {port} on 127.0.0.1 is in use" in sentence("serve", tiny_gguf("A"), "--port", port)


def test_an_unknown_architecture(tiny_gguf, tmp_path):
    (model := tmp_path / "a.gguf").write_bytes(tiny_gguf("A").read_bytes().replace(b"gemma3", b"gemma0"))
    for command in ("run", "chat", "serve"):
        assert "does not know the architecture 'gemma0'" in sentence(command, model)
    with (
        pytest.raises(frozen_vocab.FrozenVocabError, match=r"^This llama\.cpp does not know"),
        frozen_vocab.serve(model),
    ):
        pass


def test_help_begins_with_the_common_flags():
    shown = fv("run", "-h").stdout
    assert "--prompt-cache" in shown
    assert len(shown.splitlines()) < 30
