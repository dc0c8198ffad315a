"""Compares builds or models on a noisy machine, on Linux or macOS. Ratios are to the first.

    python examples/bench_in_slices.py SECONDS "-p 0 -n 32" TOOLS=MODEL...

Each llama-bench runs for a tenth of a second in turn while the others are stopped, so all meet the same noise. Each
gets SECONDS of running time, and at least one whole run. The flags name one test, and TOOLS is a folder.
"""

import os
import select
import signal
import subprocess
import sys
import time

SLICE = 0.1


class Bench:
    def __init__(self, tools: str, model: str, flags: list[str]) -> None:
        command = [f"{tools}/llama-bench", "-m", model, "-r", "1000000", "--progress", *flags]
        self.process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, bufsize=0)
        self.process.send_signal(signal.SIGSTOP)
        self.clock, self.starts = 0.0, list[float]()

    def run_slice(self) -> None:
        assert self.process.stderr
        began = time.perf_counter()
        self.process.send_signal(signal.SIGCONT)
        while (left := began + SLICE - time.perf_counter()) > 0:
            if select.select([self.process.stderr], [], [], left)[0]:
                if not (line := self.process.stderr.readline()):
                    raise SystemExit(f"{self.process.args!r} has ended.")
                if line.endswith(b"/1000000\n") and b"depth" not in line:
                    self.starts.append(self.clock + time.perf_counter() - began)
        self.process.send_signal(signal.SIGSTOP)
        self.clock += time.perf_counter() - began


seconds, flags, names = float(sys.argv[1]), sys.argv[2].split(), sys.argv[3:]
tokens = sum(int(flags[flags.index(flag) + 1]) for flag in ("-p", "-n"))
os.environ["FV_INDEX"] = "off"
benches = [Bench(tools, model, flags) for tools, _, model in (name.partition("=") for name in names)]
try:
    for bench in benches:  # loading and warming up
        while not bench.starts:
            bench.run_slice()
    while any(bench.starts[-1] - bench.starts[0] < seconds for bench in benches):
        for bench in benches:
            bench.run_slice()
finally:
    for bench in benches:
        bench.process.kill()
rates = [tokens * (len(bench.starts) - 1) / (bench.starts[-1] - bench.starts[0]) for bench in benches]
for name, rate in zip(names, rates, strict=True):
    print(f"{rate:9.1f} tok/s {rate / rates[0]:6.2f}x  {name}")
