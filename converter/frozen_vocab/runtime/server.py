"""llama-server on loopback, for as long as it is needed."""

import contextlib
import http.client
import json
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .tools import Command, failure, with_index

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
    with (
        tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace") as output,
        subprocess.Popen(
            list(map(str, command)),
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            env=environment or with_index(index),
        ) as process,
    ):
        try:
            deadline = time.monotonic() + _PATIENCE_SECONDS
            while not server.is_ready():
                if process.poll() is not None or time.monotonic() > deadline:
                    output.seek(0)
                    raise failure(command[0], output.read())
                time.sleep(0.05)
            yield server
        finally:
            process.kill()
