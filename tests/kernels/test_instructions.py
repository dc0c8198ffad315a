"""Arm is not timed, so its kernels are held to stock's count of instructions. `pytest -s` prints the table."""

import os
from pathlib import Path

import pytest
from support.commands import run
from support.kernels import COMMON_SOURCES, FLAGS, KERNELS

pytestmark = pytest.mark.platforms

OURS = {"Q1_0": 41, "Q2_0": 42, "TQ1_0": 34, "TQ2_0": 35, "Q5_0": 6}
LEFT_TO_GGML = {"Q8_0": 8, "Q4_0": 2, "IQ4_NL": 20, "Q6_K": 14, "Q5_K": 13, "Q4_K": 12}
WEIGHTS = 32 * 2048


@pytest.fixture(scope="module")
def program(stock_tools, tmp_path_factory):
    folder, ggml = tmp_path_factory.mktemp("instructions"), stock_tools.parents[1] / "src/ggml"
    flags = ["-O3", "-DNDEBUG", "-march=armv8.2-a+dotprod", "-ffp-contract=fast", "-ffunction-sections", "-w"]
    flags += [f"-I{path}" for path in (KERNELS, ggml / "include", ggml / "src", ggml / "src/ggml-cpu")]
    run("aarch64-linux-gnu-gcc", *flags, "-c", ggml / "src/ggml-cpu/arch/arm/quants.c", "-o", folder / "quants.o")
    sources = [Path(__file__).with_name("instructions.cpp"), ggml / "src/ggml-cpu/arch/arm/repack.cpp"]
    our_flags = [*flags, *FLAGS["neondot"].split()]
    run(
        "aarch64-linux-gnu-g++",
        *our_flags,
        "-DFV_ISA=neondot",
        "-c",
        KERNELS / "vector/variant.cpp",
        "-o",
        folder / "ours.o",
    )
    sources += [*COMMON_SOURCES, KERNELS / "select.cpp", folder / "ours.o"]
    linking = ["-static", "-Wl,--gc-sections", "-o", folder / "instructions"]
    run("aarch64-linux-gnu-g++", "-std=c++17", *flags, *sources, folder / "quants.o", *linking)
    return folder / "instructions"


def ours_and_stock(program, kind, inputs):
    """Instructions for 1,000 multiply-adds."""
    environment = os.environ | {"QEMU_SINGLESTEP": "1"}  # so that the log has a line for each instruction

    def count(kernel):
        command = ["qemu-aarch64", "-cpu", "max", "-d", "exec,nochain", program, (OURS | LEFT_TO_GGML)[kind], inputs]
        return run(*command, kernel, env=environment).stderr.count("\n")

    ours, stock = ((count(kernel) - count("neither")) * 1000 / WEIGHTS / inputs for kernel in ("ours", "stock"))
    print(f"\n{kind}, {inputs} inputs: ours {ours:.0f}, stock {stock:.0f}")
    assert min(ours, stock) >= 1000 / 16
    return ours, stock


@pytest.mark.parametrize("inputs", [1, 32])
@pytest.mark.parametrize("kind", OURS)
def test_ours_take_fewer(program, kind, inputs):
    ours, stock = ours_and_stock(program, kind, inputs)
    assert ours < stock


@pytest.mark.parametrize("kind", LEFT_TO_GGML)
def test_stock_is_ahead_on_what_is_left_to_it(program, kind):
    assert any(stock < ours for ours, stock in [ours_and_stock(program, kind, inputs) for inputs in (1, 32)])
