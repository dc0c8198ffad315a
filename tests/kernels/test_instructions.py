"""Arm is not timed, so its kernels are held to stock's count of instructions. `pytest -s` prints the table."""

from pathlib import Path

import pytest
from support.commands import run
from support.kernels import KERNELS

pytestmark = pytest.mark.platforms

TYPES = {"Q1_0": 41, "Q2_0": 42, "TQ1_0": 34, "TQ2_0": 35}
WEIGHTS = 32 * 2048


@pytest.fixture(scope="module")
def program(stock_tools, tmp_path_factory):
    folder, ggml = tmp_path_factory.mktemp("instructions"), stock_tools.parents[1] / "src/ggml"
    flags = ["-O3", "-DNDEBUG", "-march=armv8.2-a+dotprod", "-ffp-contract=fast", "-ffunction-sections", "-w"]
    flags += [f"-I{path}" for path in (KERNELS, ggml / "include", ggml / "src", ggml / "src/ggml-cpu")]
    run("aarch64-linux-gnu-gcc", *flags, "-c", ggml / "src/ggml-cpu/arch/arm/quants.c", "-o", folder / "quants.o")
    sources = [Path(__file__).with_name("instructions.cpp"), ggml / "src/ggml-cpu/arch/arm/repack.cpp"]
    sources += [KERNELS / f"{name}.cpp" for name in ("neondot", "scalar", "codes")]
    linking = ["-static", "-Wl,--gc-sections", "-o", folder / "instructions"]
    run("aarch64-linux-gnu-g++", "-std=c++17", *flags, *sources, folder / "quants.o", *linking)
    return folder / "instructions"


@pytest.mark.parametrize("inputs", [1, 32])
@pytest.mark.parametrize("kind", TYPES)
def test_instructions_beside_stocks(program, monkeypatch, kind, inputs):
    monkeypatch.setenv("QEMU_SINGLESTEP", "1")  # so that the log has a line for each instruction

    def count(kernel):
        log = run("qemu-aarch64", "-cpu", "max", "-d", "exec,nochain", program, TYPES[kind], inputs, kernel).stderr
        return log.count("\n")

    stock, ours = ((count(kernel) - count("neither")) * 1000 / WEIGHTS / inputs for kernel in ("stock", "ours"))
    print(f"\n{kind}, {inputs} inputs: {ours:.0f} instructions for 1,000 multiply-adds, and stock {stock:.0f}")
    # Stock's repacked kernel is ahead on batches of Q1_0, as docs/performance.md says. The gap must not grow.
    assert 1000 / 16 <= ours < stock * (1.4 if (kind, inputs) == ("Q1_0", 32) else 1)
