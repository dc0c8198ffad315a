"""Rounds a 16-bit GGUF to one of llama-quantize's types."""

import re
from dataclasses import dataclass
from pathlib import Path

from ..building.build import Build
from ..machine import default_threads
from ..runtime.sample import Sampler
from ..runtime.tools import Command, failure, follow, own_environment
from .outtypes import NEED_IMPORTANCE

_IMPORTANCE_TOKENS, _CHUNK_TOKENS = 16_384, 256


@dataclass(frozen=True)
class Rounding:
    outtype: str
    text: str  # for the importance matrix; may be empty
    vocabulary_type: str | None  # if the vocabulary is to stay as it is


def quantize(source: Path, output: Path, how: Rounding) -> None:
    """Both lie in one folder, which may be used freely. Names are given from there, since the file records some."""
    tools, threads = Build().ensure("llama-quantize"), default_threads()
    flags: list[str] = []
    if how.text or how.outtype in NEED_IMPORTANCE:
        flags += ["--imatrix", _measure_importance(source, how.text, threads)]
    if how.vocabulary_type:
        flags += ["--token-embedding-type", how.vocabulary_type, "--output-tensor-type", how.vocabulary_type]
    command: Command = [tools / "llama-quantize", *flags, source.name, output.name, how.outtype, threads]
    _run(command, "Quantising", source.parent)


def _measure_importance(model: Path, text: str, threads: int) -> str:
    tools, name = Build().ensure("llama-imatrix", "fv-sample"), "importance.gguf"
    model.with_name("text").write_bytes((text or Sampler(model, tools, threads).own_text(_IMPORTANCE_TOKENS)).encode())
    sizes = ["-c", _CHUNK_TOKENS, "--chunks", _IMPORTANCE_TOKENS // _CHUNK_TOKENS, "-t", threads]
    command: Command = [
        tools / "llama-imatrix",
        "-m",
        model.name,
        "-f",
        "text",
        "-o",
        name,
        "--no-ppl",
        *map(str, sizes),
    ]
    _run(command, "Weighing", model.parent)
    return name


def _run(command: Command, label: str, folder: Path) -> None:
    def share(line: str) -> float | None:
        return int(found[1]) / int(found[2]) if (found := re.match(r"\[ *(\d+)/ *(\d+)\]", line)) else None

    status, lines = follow(command, label, share, folder, own_environment())
    if status:
        raise failure(command[0], "\n".join(line for line in lines if re.search("(?i)error|fail", line)) or lines[-1])
