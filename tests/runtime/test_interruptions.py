"""However a command ends, no result is lost and no server is left."""

import contextlib
import signal
import subprocess
import sys
from pathlib import Path

import httpx
import psutil
import pytest
from frozen_vocab.outputs import replacing
from frozen_vocab.runtime.server import Server, free_port
from support.commands import FV, run
from support.serving import wait_until

PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
WRITER = """
import sys, pathlib
from frozen_vocab.outputs import replacing
with replacing(pathlib.Path(sys.argv[1])) as temporary:
    temporary.write_text("new"); print(flush=True); input()
"""


def has_ended(process):
    return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE


@pytest.mark.parametrize(("method", "wanted"), [("rename", "old"), ("replace", "new")])
def test_a_swap_of_folders_that_is_interrupted_leaves_one(tmp_path, monkeypatch, method, wanted):
    def interrupt(*_):
        monkeypatch.undo()
        raise KeyboardInterrupt

    (tmp_path / "out").mkdir()
    (tmp_path / "out/old").touch()
    with pytest.raises(KeyboardInterrupt), replacing(tmp_path / "out", full_folder=True) as temporary:
        temporary.mkdir()
        (temporary / "new").touch()
        monkeypatch.setattr(Path, method, interrupt)
    assert [path.relative_to(tmp_path).as_posix() for path in sorted(tmp_path.rglob("*"))] == ["out", f"out/{wanted}"]


def test_the_next_run_clears_only_what_a_dead_one_left(tmp_path):
    def write():
        with replacing(tmp_path / "out") as temporary:
            temporary.write_text("whole")
        return len(list(tmp_path.iterdir()))

    with subprocess.Popen([sys.executable, "-c", WRITER, tmp_path / "out"], **PIPES) as other:
        other.stdout.readline()
        assert write() == 2
        other.kill()
    assert write() == 1


@pytest.mark.parametrize("build", ["tools", pytest.param("stock_tools", marks=pytest.mark.slow)])
def test_our_own_server_ends_when_we_are_killed(request, tiny_gguf, build):
    script = (
        "import sys, pathlib; from frozen_vocab.runtime.server import serving\n"
        "with serving(*map(pathlib.Path, sys.argv[1:])): print(flush=True); input()"
    )
    with subprocess.Popen(
        [sys.executable, "-c", script, request.getfixturevalue(build), tiny_gguf("A")], **PIPES
    ) as we:
        we.stdout.readline()
        children = psutil.Process(we.pid).children(recursive=True)
        assert "llama-server" in [child.name() for child in children]
        we.kill()
    wait_until(lambda: all(map(has_ended, children)))


def test_a_caught_ctrl_c_ends_one_answer(tiny_gguf):
    script = """
import frozen_vocab, os, signal, sys, time
signal.signal(signal.SIGINT, signal.default_int_handler)
with frozen_vocab.serve(sys.argv[1]) as server:
    try:
        for piece in server.complete("a", stream=True, grammar="root ::= [a-z]{1000}"):
            os.killpg(0, signal.SIGINT)
            time.sleep(60)
    except KeyboardInterrupt:
        time.sleep(1)
    print(server.complete("a", grammar='root ::= "z"'))
"""
    assert run(sys.executable, "-c", script, tiny_gguf("C"), start_new_session=True).stdout == "z\n"


def test_sigterm_ends_a_server_that_streams_to_the_chat_page(tiny_gguf):
    server = Server(free_port())
    command = [*FV, "serve", tiny_gguf("C"), "--context-shift", "--port", str(server.port)]
    request = {"prompt": "a", "ignore_eos": True, "stream": True}
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        try:
            wait_until(server.is_ready)
            with (
                server.connect(60) as client,
                client.stream("POST", "/completion", json=request, headers={"X-Conversation-Id": "a"}) as response,
            ):
                next(lines := response.iter_lines())
                process.send_signal(signal.SIGTERM)
                with contextlib.suppress(httpx.RemoteProtocolError):  # httplib may stop before the last chunk
                    list(lines)
            assert process.wait(60) == 0
        finally:
            process.kill()
