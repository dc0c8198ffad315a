"""llama-server, for as long as it is needed."""

import contextlib
import os
import shutil
import signal
import socket
import ssl
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx

from .tools import Command, Transcript, failure, own_environment

HOST = "127.0.0.1"
_PATIENCE_SECONDS = 600
_NO_TRUST = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # the tools have no TLS, and loading certificates is slow
# Gives any build the effect of our --exit-with-stdin.
_UNTIL_INPUT_CLOSES = (
    "import os, subprocess, sys, threading; server = subprocess.Popen(sys.argv[1:], stdin=subprocess.DEVNULL);"
    "threading.Thread(target=lambda: (os.read(0, 1), server.kill()), daemon=True).start(); sys.exit(server.wait())"
)


@dataclass(frozen=True)
class Server:
    port: int
    host: str = HOST
    prefix: str = ""  # of every route
    key: str = ""

    @property
    def url(self) -> str:
        return f"http://{f'[{self.host}]' if ':' in self.host else self.host}:{self.port}{self.prefix}"

    def connect(self, patience: float | None) -> httpx.Client:
        """No proxy of the user's stands between us and our own server."""
        headers = {"Authorization": f"Bearer {self.key}"} if self.key else {}
        return httpx.Client(base_url=self.url, headers=headers, timeout=patience, trust_env=False, verify=_NO_TRUST)

    def request(self, route: str, body: object = None) -> Any:
        with self.connect(_PATIENCE_SECONDS) as client:
            return client.request("GET" if body is None else "POST", route, json=body).json()

    def is_ready(self) -> bool:
        try:
            return self.request("/health").get("status") == "ok"
        except httpx.TransportError:
            return False


def free_port() -> int:
    with socket.create_server((HOST, 0)) as free:
        return free.getsockname()[1]


@contextlib.contextmanager
def running(command: Command, server: Server, environment: dict[str, str] | None = None) -> Iterator[Transcript]:
    """The command must end when its standard input closes, which it does even if this process is killed."""
    options: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    # A Ctrl-C in the terminal is for this process alone, which may catch it and go on.
    if sys.platform == "win32":
        options["creationflags"] = subprocess.CREATE_NEW_PROCESS_GROUP
    with subprocess.Popen(list(map(str, command)), env=environment, start_new_session=True, **options) as process:
        output = Transcript(process.stdout)
        try:
            deadline = time.monotonic() + _PATIENCE_SECONDS
            while not server.is_ready():
                if process.poll() is not None or time.monotonic() > deadline:
                    _end(process)
                    raise failure("llama-server", output.text())
                time.sleep(0.05)
            yield output
        finally:
            _end(process)
            output.text()


def _end(process: "subprocess.Popen[bytes]") -> None:
    assert process.stdin
    process.stdin.close()
    if sys.platform != "win32" and process.poll() is None:
        os.killpg(process.pid, signal.SIGKILL)  # a program that we forked may still hold that input open


@contextlib.contextmanager
def serving(
    tools: Path, model: Path, flags: Command = (), index: Path | None = None, environment: dict[str, str] | None = None
) -> Iterator[Server]:
    """On loopback, with no default of ours, so that it serves any build."""
    server = Server(free_port())
    command: Command = [tools / "llama-server", "-m", model, "--host", HOST, "--port", server.port, *flags]
    is_ours = shutil.which("fv-probe", path=tools)
    tied: Command = (
        [*command, "--exit-with-stdin"] if is_ours else [sys.executable, "-IS", "-c", _UNTIL_INPUT_CLOSES, *command]
    )
    with running(tied, server, environment or own_environment(index)):
        yield server
