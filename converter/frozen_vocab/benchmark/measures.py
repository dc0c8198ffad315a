"""Single measurements of one model, each by one of llama.cpp's own tools."""

import contextlib
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import psutil

from ..formats.shards import shard_names
from ..runtime.server import serving
from ..runtime.tools import Command, failure, own_environment, run_tool
from .tasks import TASKS

GENERATED_TOKENS = 128
PROMPT_TOKENS = 512
TASK_TOKENS = 192
DEPTH, GREATER_DEPTH = 1024, 2048
SMALL_BATCH = 4
STREAMS = 8

_LONG_RUN_SECONDS = 1.5
_PROMPT = "The water cycle"
_TIMES = re.compile(r"sampling time = *([\d.]+) ms.*?: +eval time = *([\d.]+) ms / *(\d+) runs", re.S)
_ATTEMPTS = 20  # with a tiny model, stock llama.cpp may exit before its log thread has printed the times
_SMALL_FOOTPRINT = ("-c", 256, "-ub", 64, "-fit", "off")
# A child's peak starts at the size of the process that forked it, so a bare interpreter does the forking.
_PEAK_OF = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True);"
    "print('\\n', resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


@dataclass(frozen=True)
class Subject:
    model: Path
    tools: Path
    threads: int
    index: Path | None
    kernel: str | None = None  # for FV_KERNEL
    draft: Path | None = None
    answers: dict[str, str] = field(default_factory=dict, init=False)  # the last to each task

    @property
    def environment(self) -> dict[str, str]:
        return own_environment(self.index) | ({"FV_KERNEL": self.kernel} if self.kernel else {})

    def decode(self) -> float:
        return self._bench("-p", 0, "-n", GENERATED_TOKENS)

    def decode_at_depth(self, depth: int) -> float:
        return self._bench("-p", 0, "-n", GENERATED_TOKENS, "-d", depth)

    def small_batches(self) -> float:
        return self._bench("-p", GENERATED_TOKENS, "-n", 0, "-b", SMALL_BATCH, "-ub", SMALL_BATCH)

    def prefill(self) -> float:
        return self._bench("-p", PROMPT_TOKENS, "-n", 0)

    def generation(self) -> float:
        """Tokens a second, counting decoding and sampling."""
        command = self._completion(GENERATED_TOKENS, "--perf")
        for _ in range(_ATTEMPTS):
            report = run_tool(command, self.environment).stderr
            if found := _TIMES.search(report):
                return 1000 * int(found[3]) / (float(found[1]) + float(found[2]))
        raise failure(command[0], report)

    def server_generation(self) -> float:
        with serving(self.tools, self.model, ["-t", self.threads], environment=self.environment) as server:
            answer = server.request("/completion", _request(_PROMPT))
        if "timings" not in answer:
            raise failure("llama-server", str(answer))
        return answer["timings"]["predicted_per_second"]

    def task(self, name: str) -> float:
        """Tokens a second in a greedy answer."""
        request = {"messages": [{"role": "user", "content": TASKS[name]}], "temperature": 0, "max_tokens": TASK_TOKENS}
        flags: Command = ["-t", self.threads, "-np", 1, "-c", 1024]
        environment = self.environment
        if self.draft:  # as `fv serve -md` drafts
            flags = [*flags, "-md", self.draft, "--code-index", self.index or "off"]
            environment |= {"FV_DEFAULTS": "1", "FV_INDEX": ""}
        with serving(self.tools, self.model, flags, environment=environment) as server:
            answer = server.request("/v1/chat/completions", request)
        if "timings" not in answer:
            raise failure("llama-server", str(answer))
        self.answers[name] = json.dumps(answer["choices"][0]["message"])
        return answer["timings"]["predicted_per_second"]

    def streams(self) -> float:
        """Tokens a second over all of them, from the request to its answer."""
        flags: Command = ["-t", self.threads, "-np", STREAMS, "-c", 256 * STREAMS]
        prompts = [f"{number}. {_PROMPT}" for number in range(STREAMS)]
        with serving(self.tools, self.model, flags, environment=self.environment) as server:
            start = time.perf_counter()
            answers = server.request("/completion", _request(prompts))
            elapsed = time.perf_counter() - start
        if not isinstance(answers, list):
            raise failure("llama-server", str(answers))
        return sum(answer["tokens_predicted"] for answer in answers) / elapsed

    def first_token(self) -> float:
        """Milliseconds from launch to the first byte of generated text."""
        command = list(map(str, self._completion(GENERATED_TOKENS, "--no-display-prompt")))
        start = time.perf_counter()
        with subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=self.environment,
        ) as process:
            first = process.stdout and process.stdout.read(1)
            elapsed = time.perf_counter() - start
            process.kill()
        if not first:
            raise failure(command[0], "It wrote no text.")
        return 1000 * elapsed

    def peak_memory(self) -> float:
        """Resident megabytes, the mapped model included."""
        command = self._completion(GENERATED_TOKENS, *_SMALL_FOOTPRINT)
        if os.name == "nt":
            return _peak_on_windows(command, self.environment) / 1e6
        peak = int(run_tool([sys.executable, "-IS", "-c", _PEAK_OF, *command], self.environment).stdout.split()[-1])
        return peak * (1 if sys.platform == "darwin" else 1024) / 1e6

    def _bench(self, *flags: str | int) -> float:
        """A run that is long enough needs neither a warm-up nor a repeat."""
        first = self._bench_once(*flags, "-r", 1, "--no-warmup")
        return (first if first["avg_ns"] > _LONG_RUN_SECONDS * 1e9 else self._bench_once(*flags, "-r", 2))["avg_ts"]

    def _bench_once(self, *flags: str | int) -> dict[str, float]:
        # llama-bench cuts its model argument at commas, so the name that it gets has none.
        with _plainly_named(self.model) as model:
            command: Command = [self.tools / "llama-bench", "-m", model, "-t", self.threads, "-o", "json", *flags]
            return json.loads(run_tool(command, self.environment).stdout)[0]

    def _completion(self, tokens: int, *flags: str | int) -> Command:
        fixed: Command = ["-p", _PROMPT, "-n", tokens, "-t", self.threads, "--seed", 1, "--ignore-eos", "-no-cnv"]
        return [self.tools / "llama-completion", "-m", self.model, *fixed, *flags]


def _request(prompt: str | list[str]) -> dict[str, Any]:
    return {"prompt": prompt, "n_predict": GENERATED_TOKENS, "ignore_eos": True, "seed": 1}


def _peak_on_windows(command: Command, environment: dict[str, str]) -> int:
    """Windows keeps a process's peak, but only while it runs."""
    quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    peak, process = 0, psutil.Popen(list(map(str, command)), env=environment, **quiet)  # type: ignore[arg-type]
    with contextlib.suppress(psutil.NoSuchProcess):
        while process.poll() is None:
            peak = process.memory_info()._asdict()["peak_wset"]
            time.sleep(0.005)
    if process.wait():
        raise failure(command[0], f"exit status {process.returncode}")
    return peak


@contextlib.contextmanager
def _plainly_named(model: Path) -> Iterator[Path]:
    if "," not in str(model):
        yield model
        return
    link = os.link if os.name == "nt" else os.symlink  # there, only administrators make symbolic ones
    with tempfile.TemporaryDirectory() as folder:
        for name in shard_names(model.name):
            link(model.absolute().with_name(name), Path(folder) / name.replace(",", "_"))
        yield Path(folder) / model.name.replace(",", "_")


def kernel_rates(tools: Path, threads: int, read_bytes: int | None = None) -> list[dict[str, Any]]:
    """Every kernel beside a plain read; or, given a size, only the plain read of that many bytes."""
    command: Command = [tools / "fv-kernel-bench", threads, *([read_bytes] if read_bytes else [])]
    return list(map(json.loads, run_tool(command).stdout.splitlines()))
