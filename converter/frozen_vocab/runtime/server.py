"""llama-server on loopback, for as long as it is needed."""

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

    def request(self, route: str, body: object = None) -> Any:
        with contextlib.closing(http.client.HTTPConnection(HOST, self.port, _PATIENCE_SECONDS)) as connection:
            connection.request("GET" if body is None else "POST", route, None if body is None else json.dumps(body))
            return json.load(connection.getresponse())

    def is_ready(self) -> bool:
        try:
            return self.request("/health").get("status") == "ok"
        except ConnectionError:
            return False


@contextlib.contextmanager
def serving(
    tools: Path, model: Path, flags: Command = (), index: Path | None = None, environment: dict[str, str] | None = None
) -> Iterator[Server]:
    with socket.create_server((HOST, 0)) as free:
        server = Server(free.getsockname()[1])
    command = [tools / "llama-server", "-m", model, "--host", HOST, "--port", server.port, *flags]
    pipes: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(list(map(str, command)), env=environment or with_index(index), **pipes) as process:
        output = Transcript(process.stdout)
        try:
            deadline = time.monotonic() + _PATIENCE_SECONDS
            while not server.is_ready():
                if process.poll() is not None or time.monotonic() > deadline:
                    process.kill()
                    raise failure(command[0], output.text())
                time.sleep(0.05)
            yield server
        finally:
            process.kill()
            output.text()
