"""Servers as users start them."""

import contextlib
import time
from urllib.parse import urlsplit

from frozen_vocab.runtime.server import Server, free_port, running

from .commands import FV


@contextlib.contextmanager
def fv_serve(*words, environment=None):
    server = Server(free_port())
    with running([*FV, "serve", *words, "--port", server.port, "--exit-with-stdin"], server, environment):
        yield server


def ask(client, route, body=None):
    """One of llama-server's own routes, on what `frozen_vocab.serve` gave."""
    return Server(urlsplit(client.url).port).request(route, body)


def wait_until(holds):
    deadline = time.monotonic() + 120
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def slots_of(server):
    """Their number, and the context of each."""
    props = server.request("/props")
    return props["total_slots"], props["default_generation_settings"]["n_ctx"]
