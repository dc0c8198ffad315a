"""A GGUF loaded in llama.cpp, asked for tokens and logits through fv-probe."""

import contextlib
import struct
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Self

import numpy as np

from ..building.build import Build
from ..formats.types import Array
from ..machine import default_threads
from .tools import Transcript, failure, own_environment

Tokens = Sequence[int] | Array


class Probe:
    def __init__(
        self,
        model: Path,
        context: int = 1024,
        batch: int = 128,
        threads: int | None = None,
        options: Sequence[str] = (),
        tools: Path | None = None,
        index: Path | None = None,
    ) -> None:
        sizes = ["--context", context, "--batch", batch, "--threads", threads or default_threads()]
        command = [(tools or Build().ensure("fv-probe")) / "fv-probe", model, *sizes, *options]
        with contextlib.ExitStack() as stack:
            self._process = stack.enter_context(
                subprocess.Popen(
                    list(map(str, command)),
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.PIPE,
                    env=own_environment(index),
                )
            )
            self._errors = Transcript(self._process.stderr)
            stack.callback(self._finish)
            (self.vocabulary_size,) = struct.unpack("i", self._receive())
            self._stack = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with contextlib.suppress(BrokenPipeError):
            self._stack.close()

    def encode(self, text: str, as_prompt: bool = False) -> Array:
        """As a prompt, it gets the BOS that the model asks for."""
        self._send(b"T" if as_prompt else b"t", text.encode())
        return np.frombuffer(self._receive(), np.int32)

    def decode(self, tokens: Tokens) -> str:
        self._send(b"d", _ids(tokens))
        return self._receive().decode(errors="replace")

    def ends(self) -> tuple[int, set[int]]:
        """The token that a chat template writes as EOS, and all those at which generation stops."""
        self._send(b"e", b"")
        eos, *stops = np.frombuffer(self._receive(), np.int32).tolist()
        return eos, set(stops)

    def logits(self, tokens: Tokens, exact: bool = False) -> Iterator[Array]:
        """One row for each position; `exact` replaces an index's estimates. Read all before asking anything else."""
        self._send(b"x" if exact else b"l", _ids(tokens))
        return (np.frombuffer(self._receive(), np.float32) for _ in range(len(tokens)))

    def score(self, tokens: Tokens) -> tuple[Array, Array]:
        """For each token after the first: its log-probability, and whether it was the likeliest."""
        self._send(b"s", _ids(tokens))
        pairs = np.frombuffer(self._receive(), np.float32).reshape(-1, 2)
        return pairs[:, 0], pairs[:, 1] == 1

    def _finish(self) -> None:
        for pipe in (self._process.stdout, self._process.stdin):
            with contextlib.suppress(BrokenPipeError):
                assert pipe
                pipe.close()
        self._errors.text()

    def _send(self, command: bytes, payload: bytes) -> None:
        assert self._process.stdin
        with contextlib.suppress(BrokenPipeError):  # reading the answer reports why it ended
            self._process.stdin.write(command + struct.pack("I", len(payload)) + payload)
            self._process.stdin.flush()

    def _receive(self) -> bytes:
        return self._read(*struct.unpack("I", self._read(4)))

    def _read(self, size: int) -> bytes:
        assert self._process.stdout
        data = self._process.stdout.read(size)
        if len(data) < size:
            status = self._process.wait()
            raise failure("llama.cpp", self._errors.text() or f"exit status {status}")
        return data


def _ids(tokens: Tokens) -> bytes:
    return np.asarray(tokens, np.int32).tobytes()
