"""What a matmul costs on Arm: instructions as qemu runs them, and cycles as llvm-mca estimates them for that trace."""

import os
import re
import subprocess
from pathlib import Path

from .commands import run
from .kernels import COMMON_SOURCES, FLAGS, KERNELS

WEIGHTS = 16 * 1024
_SOURCE = Path(__file__).parents[1] / "kernels/instructions.cpp"


def build(folder, ggml, variant):
    """With stock's kernels for the same CPU."""
    march = re.search(r"-march=\S+", FLAGS[variant])[0]
    flags = ["-O3", "-DNDEBUG", march, "-ffp-contract=fast", "-ffunction-sections", "-w"]
    flags += [f"-I{path}" for path in (KERNELS, ggml / "include", ggml / "src", ggml / "src/ggml-cpu")]
    compiler, stock = ["aarch64-linux-gnu-g++", "-std=c++17", *flags], ggml / "src/ggml-cpu/arch/arm"
    run("aarch64-linux-gnu-gcc", *flags, "-c", stock / "quants.c", "-o", folder / "quants.o")
    ours = [*FLAGS[variant].split(), f"-DFV_ISA={variant}", KERNELS / "vector/variant.cpp"]
    run(*compiler, *ours, "-c", "-o", folder / "ours.o")
    sources = [_SOURCE, stock / "repack.cpp", *COMMON_SOURCES, folder / "ours.o", folder / "quants.o"]
    run(*compiler, f"-DVARIANT=fv_kernels_{variant}", *sources, "-static", "-Wl,--gc-sections", "-o", folder / variant)
    return Program(folder / variant)


class Program:
    def __init__(self, path):
        listing = run("aarch64-linux-gnu-objdump", "-d", "--no-show-raw-insn", path).stdout
        self._path, self._mark = path, int(re.search(r"(?m)^(\w+) <mark>:", listing)[1], 16)
        self._text = {int(at, 16): text for at, text in re.findall(r"(?m)^ +(\w+):\t(.*)", listing)}

    def trace(self, kind, inputs, kernel):
        environment = os.environ | {"QEMU_SINGLESTEP": "1"}  # so that the log has a line for each instruction
        command = ["qemu-aarch64", "-cpu", "max,sve=off", "-d", "exec,nochain", self._path, kind, inputs, kernel]
        addresses = [int(at, 16) for at in re.findall(r"\[\w+/(\w+)/", run(*command, env=environment).stderr)]
        first = addresses.index(self._mark)
        return [self._text[at] for at in addresses[first : addresses.index(self._mark, first + 1)]]


def cycles(trace, cpu):
    """Every load is taken to hit the first-level cache."""
    source = re.sub(r"\w+ <.*>", "0", "\n".join(trace))
    source = re.sub(r"(?m)^(blr?|ret)\b.*", "b 0", source)  # llvm-mca charges a call 100 cycles
    options = ["-mtriple=aarch64", f"-mcpu={cpu}", "-iterations=1", "-all-views=0", "-summary-view"]
    summary = subprocess.run(["llvm-mca-19", *options], input=source, capture_output=True, text=True, check=True).stdout
    return int(re.search(r"Total Cycles: +(\d+)", summary)[1])
