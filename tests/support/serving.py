"""Servers as users start them."""

import contextlib
from urllib.parse import urlsplit

from frozen_vocab.runtime.server import Server, free_port, running

from .commands import FV


@contextlib.contextmanager
def fv_serve(*words, environment=None):
    server = Server(free_port())
    with running([*FV, "serve", *words, "--port", server.port], server, environment):
        yield server


def ask(client, route, body=None):
    """One of llama-server's own routes, on what `frozen_vocab.serve` gave."""
    return Server(urlsplit(client.url).port).request(route, body)
