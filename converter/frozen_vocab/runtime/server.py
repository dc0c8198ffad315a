"""llama-server, for as long as it is needed."""

import contextlib
import http.client
import json
import socket
import subprocess
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .tools import Command, Transcript, failure, with_index

HOST = "127.0.0.1"
_PATIENCE_SECONDS = 600


@dataclass(frozen=True)
class Server:
    port: int
    host: str = HOST
    prefix: str = ""  # of every route
    key: str | None = None

    @contextlib.contextmanager
    def response(self, route: str, body: object, patience: float | None) -> Iterator[http.client.HTTPResponse]:
        headers = {"Authorization": f"Bearer {self.key}"} if self.key else {}
        method, content = ("GET", None) if body is None else ("POST", json.dumps(body))
        with contextlib.closing(http.client.HTTPConnection(self.host, self.port, patience)) as connection:
            connection.request(method, self.prefix + route, content, headers)
            with connection.getresponse() as response:
                yield response

    def request(self, route: str, body: object = None) -> Any:
        with self.response(route, body, _PATIENCE_SECONDS) as response:
            return json.load(response)

    def is_ready(self) -> bool:
        try:
            return self.request("/health").get("status") == "ok"
        except ConnectionError:
            return False


def free_port() -> int:
    with socket.create_server((HOST, 0)) as free:
        return free.getsockname()[1]


@contextlib.contextmanager
def running(command: Command, server: Server, environment: dict[str, str] | None = None) -> Iterator[Transcript]:
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(list(map(str, command)), env=environment, **pipes) as process:
        output = Transcript(process.stdout)
        try:
            deadline = time.monotonic() + _PATIENCE_SECONDS
            while not server.is_ready():
                if process.poll() is not None or time.monotonic() > deadline:
                    process.kill()
                    raise failure(command[0], output.text())
                time.sleep(0.05)
            yield output
        finally:
            process.kill()
            output.text()


@contextlib.contextmanager
def serving(
    tools: Path, model: Path, flags: Command = (), index: Path | None = None, environment: dict[str, str] | None = None
) -> Iterator[Server]:
    """On loopback, with no default of ours, so that it serves any build."""
    server = Server(free_port())
    command: Command = [tools / "llama-server", "-m", model, "--host", HOST, "--port", server.port, *flags]
    with running(command, server, environment or with_index(index)):
        yield server
