"""Generating from Python, through a server that lives as long as a `with` block."""

import contextlib
import os
import socket
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, overload

import httpx
import numpy as np
from httpx_sse import connect_sse

from ..errors import FrozenVocabError, first_line
from ..formats.types import Array
from .answer import Answer, AnswerStream
from .command_line import Settings
from .launch import server_launch
from .server import HOST, Server, free_port, running

Messages = str | Sequence[Mapping[str, Any]]

# They would ask for something that an Answer does not hold.
_NOT_RETURNED = ("tools", "logprobs", "top_logprobs", "n_probs", "return_tokens")


class Client:
    """Options are those of OpenAI's requests and of llama-server, such as `max_tokens` and `temperature`."""

    def __init__(self, server: Server) -> None:
        self._server = server
        self.url = f"{server.url}/v1"

    @overload
    def chat(self, messages: Messages, *, stream: Literal[False] = False, **options: Any) -> Answer: ...
    @overload
    def chat(self, messages: Messages, *, stream: Literal[True], **options: Any) -> AnswerStream: ...
    def chat(self, messages: Messages, *, stream: bool = False, **options: Any) -> Answer | AnswerStream:
        """The answer to one message or to a conversation; with `stream`, its pieces as they come."""
        turns = [{"role": "user", "content": messages}] if isinstance(messages, str) else list(messages)
        if (system := options.pop("system", None)) is not None:
            if any(turn.get("role") == "system" for turn in turns):
                raise FrozenVocabError("The messages have a system prompt already, so leave out `system`.")
            turns.insert(0, {"role": "system", "content": system})
        return self._ask("/v1/chat/completions", options | {"messages": turns}, stream)

    @overload
    def complete(self, prompt: str, *, stream: Literal[False] = False, **options: Any) -> Answer: ...
    @overload
    def complete(self, prompt: str, *, stream: Literal[True], **options: Any) -> AnswerStream: ...
    def complete(self, prompt: str, *, stream: bool = False, **options: Any) -> Answer | AnswerStream:
        """The text that follows the prompt, with no chat template."""
        return self._ask("/v1/completions", options | {"prompt": prompt}, stream)

    def embed(self, texts: str | Sequence[str]) -> Array:
        """One text's vector, or a row for each of several. Each has length 1."""
        many = [texts] if isinstance(texts, str) else list(texts)
        found = self._post("/v1/embeddings", {"input": many})["data"] if many else []
        vectors = np.array([each["embedding"] for each in sorted(found, key=lambda each: each["index"])], np.float32)
        return vectors[0] if isinstance(texts, str) else vectors

    def rerank(self, query: str, documents: Sequence[str]) -> list[tuple[int, float]]:
        """Each document's place in the list, and its score, with the best match first."""
        if isinstance(documents, str):
            raise FrozenVocabError("The documents must be a list of texts, and this is one text.")
        body = {"query": query, "documents": list(documents)}
        found = self._post("/v1/rerank", body)["results"] if documents else []
        return sorted(((each["index"], each["relevance_score"]) for each in found), key=lambda pair: -pair[1])

    def _post(self, route: str, body: dict[str, Any]) -> dict[str, Any]:
        try:
            with self._server.connect(None) as client:
                answer: dict[str, Any] = client.post(route, json=body).json()
        except httpx.TransportError as error:
            raise FrozenVocabError(f"The server has stopped ({first_line(error)}).") from error
        _raise_any_error(answer)
        return answer

    def _ask(self, route: str, body: dict[str, Any], stream: bool) -> Answer | AnswerStream:
        if any(map(body.get, _NOT_RETURNED)) or body.get("n", 1) != 1 or body.get("n_cmpl", 1) != 1:
            raise FrozenVocabError("This returns one text. For tools, probabilities or several answers, use `url`.")
        ours = {"stream": True, "stream_options": {"include_usage": True}, "refuse_unknown_options": True}
        pieces = AnswerStream(self._events(route, body | ours))
        return pieces if stream else pieces.whole()

    def _events(self, route: str, body: dict[str, Any]) -> Iterator[dict[str, Any]]:
        try:
            with self._server.connect(None) as client, connect_sse(client, "POST", route, json=body) as source:
                if source.response.is_error:
                    source.response.read()
                    _raise_any_error(source.response.json())
                for event in source.iter_sse():
                    if event.data == "[DONE]":
                        return
                    if event.data:
                        _raise_any_error(content := event.json())
                        yield content
            raise httpx.ReadError("the answer was cut short")
        except httpx.TransportError as error:
            raise FrozenVocabError(f"The server has stopped ({first_line(error)}).") from error


def _raise_any_error(answer: dict[str, Any]) -> None:
    if "error" in answer:
        raise FrozenVocabError(f"The server refused the request: {answer['error']['message']}")


@contextlib.contextmanager
def serve(model: str | os.PathLike[str], *flags: object) -> Iterator[Client]:
    """Serves a model as `fv serve` does, on a free port unless the flags name one."""
    launch = server_launch([os.fspath(model), *map(str, flags)])
    server = _server_of(launch.line.settings)
    launch.line.set("--exit-with-stdin")
    if not launch.line.settings.port:
        launch.line.set("--port", server.port)
    # Another server on that port would answer in its place.
    with contextlib.suppress(OSError), socket.create_connection((server.host, server.port)):
        raise FrozenVocabError(f"Port {server.port} is in use. Leave out --port to get a free one.")
    with running(launch.line.command(), server, launch.environment):
        yield Client(server)


def _server_of(settings: Settings) -> Server:
    host, port = settings.host or HOST, int(settings.port or free_port())
    if not 0 < port < 2**16:
        raise FrozenVocabError(f"--port must be a number from 1 to 65535, not {port}.")
    return Server(port, {"0.0.0.0": HOST, "::": "::1"}.get(host, host), settings.prefix, settings.key)
