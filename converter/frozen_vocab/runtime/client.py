"""Generating from Python, through a server that lives as long as a `with` block."""

import contextlib
import http.client
import json
import os
import socket
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, overload

from ..errors import FrozenVocabError, first_line
from ..files import read_text
from .flags import Flags
from .launch import server_flags
from .server import HOST, Server, free_port, running

Messages = str | Sequence[Mapping[str, Any]]


class Client:
    """Options are those of OpenAI's requests and of llama-server, such as `max_tokens` and `temperature`."""

    def __init__(self, server: Server) -> None:
        self._server = server
        host = f"[{server.host}]" if ":" in server.host else server.host
        self.url = f"http://{host}:{server.port}{server.prefix}/v1"

    @overload
    def chat(self, messages: Messages, *, stream: Literal[False] = False, **options: Any) -> str: ...
    @overload
    def chat(self, messages: Messages, *, stream: Literal[True], **options: Any) -> Iterator[str]: ...
    def chat(self, messages: Messages, *, stream: bool = False, **options: Any) -> str | Iterator[str]:
        """The answer to one message or to a conversation; with `stream`, its pieces as they come."""
        turns = [{"role": "user", "content": messages}] if isinstance(messages, str) else list(messages)
        pieces = self._pieces("/v1/chat/completions", options | {"messages": turns})
        return pieces if stream else "".join(pieces)

    @overload
    def complete(self, prompt: str, *, stream: Literal[False] = False, **options: Any) -> str: ...
    @overload
    def complete(self, prompt: str, *, stream: Literal[True], **options: Any) -> Iterator[str]: ...
    def complete(self, prompt: str, *, stream: bool = False, **options: Any) -> str | Iterator[str]:
        """The text that follows the prompt, with no chat template."""
        pieces = self._pieces("/v1/completions", options | {"prompt": prompt})
        return pieces if stream else "".join(pieces)

    def _pieces(self, route: str, body: dict[str, Any]) -> Iterator[str]:
        if body.get("tools") or body.get("n", 1) != 1:
            raise FrozenVocabError("This returns one text. For tools or several answers, use `url`.")
        for event in self._events(route, body | {"stream": True}):
            for choice in event["choices"]:
                if text := choice.get("text") or choice.get("delta", {}).get("content"):
                    yield text

    def _events(self, route: str, body: dict[str, Any]) -> Iterator[dict[str, Any]]:
        try:
            with self._server.response(route, body, None) as response:
                if response.status != http.client.OK:
                    _raise_any_error(json.load(response))
                for line in (line for line in response if line.startswith(b"data: ")):
                    if line.rstrip() == b"data: [DONE]":
                        return
                    _raise_any_error(event := json.loads(line.removeprefix(b"data: ")))
                    yield event
            raise ConnectionError("the answer was cut short")
        except (OSError, http.client.HTTPException) as error:
            raise FrozenVocabError(f"The server has stopped ({first_line(error)}).") from error


def _raise_any_error(answer: dict[str, Any]) -> None:
    if "error" in answer:
        raise FrozenVocabError(f"The server refused the request: {answer['error']['message']}")


@contextlib.contextmanager
def serve(model: str | os.PathLike[str], *flags: object) -> Iterator[Client]:
    """Serves a model as `fv serve` does, on a free port unless the flags name one."""
    given = server_flags([os.fspath(model), *map(str, flags)])
    given.default("--exit-with-stdin")  # even if this process is killed
    given.default("--port", free_port())
    server = _server_of(given)
    # Another server on that port would answer in its place.
    with contextlib.suppress(OSError), socket.create_connection((server.host, server.port)):
        raise FrozenVocabError(f"Port {server.port} is in use. Leave out --port to get a free one.")
    with running(given.command(), server):
        yield Client(server)


def _server_of(flags: Flags) -> Server:
    host, port = flags.value("--host") or HOST, flags.value("--port") or ""
    if not port.isdecimal() or not 0 < int(port) < 2**16:
        raise FrozenVocabError(f"--port must be a number from 1 to 65535, not {port!r}.")
    keys = (flags.value("--api-key") or "").split(",")
    if file := flags.value("--api-key-file"):
        keys += [line for line in read_text(Path(file)).splitlines() if not line.startswith("#")]
    reachable = {"0.0.0.0": HOST, "::": "::1"}.get(host, host)
    return Server(int(port), reachable, flags.value("--api-prefix") or "", next(filter(None, keys), None))
