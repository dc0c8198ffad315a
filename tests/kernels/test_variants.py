"""Every vector variant against its scalar twin: natively where this CPU allows, else through SIMDe or qemu."""

import platform
import re
from pathlib import Path

import pytest
from support.commands import run
from support.kernels import FLAGS, KERNELS, native_variants

HERE = Path(__file__).parent
COMMON = ["-std=c++17", "-Wall", "-Wextra", "-Wshadow", "-Werror", "-ffp-contract=fast", f"-I{KERNELS}"]
SANITIZERS = ["-O1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]


def check_twin(folder, variant, compiler, flags, runner=()):
    sources = [HERE / "twin.cpp", *(KERNELS / f"{name}.cpp" for name in ("scalar", "codes", variant))]
    run(compiler, *COMMON, *flags, f"-DVARIANT=fv_kernels_{variant}", *sources, "-o", folder / "twin")
    assert re.fullmatch(rf"{variant}: \d{{4}} checks passed\n", run(*runner, folder / "twin").stdout)


def test_the_list_of_variants():
    assert list(FLAGS) == ["avx2", "avxvnni", "avx512bw", "avx512vnni", "neon", "neondot"]


@pytest.mark.parametrize("variant", FLAGS)
@pytest.mark.slow
def test_variant(tmp_path, tools, variant):
    if variant in native_variants(tools):
        check_twin(tmp_path, variant, "c++", [*SANITIZERS, *FLAGS[variant].split()])
    elif variant.startswith("neon"):
        runner = ["qemu-aarch64", "-cpu", "cortex-a53" if variant == "neon" else "max"]
        check_twin(tmp_path, variant, "aarch64-linux-gnu-g++", ["-O2", "-static", *FLAGS[variant].split()], runner)
    else:
        check_twin(tmp_path, variant, "c++", ["-O1", "-DFV_EMULATED", "-Wno-psabi", "-isystem", HERE / "emulated"])


@pytest.mark.slow
def test_a_cpu_without_vector_kernels_gets_the_scalar_ones(tools):
    """qemu's oldest model of the family: on x86, one without AVX."""
    machine = platform.machine()
    model, wanted = {"x86_64": ("Nehalem", "scalar"), "aarch64": ("cortex-a53", "neon")}[machine]
    assert f'"{wanted}"' in run(f"qemu-{machine}", "-cpu", model, tools / "fv-kernel-bench", 1, 1000).stdout


@pytest.mark.parametrize("header", sorted(path.name for path in KERNELS.glob("*.h")))
@pytest.mark.slow
def test_a_header_stands_alone(header):
    own = {"lanes-neon.h": "neon", "lanes-x86-512.h": "avx512bw"}.get(header, header.removeprefix("isa-")[:-2])
    variant = own if own in FLAGS else "avx2"
    compiler = "aarch64-linux-gnu-g++" if variant.startswith("neon") else "x86_64-linux-gnu-g++"
    flags = [*COMMON, *FLAGS[variant].split(), "-Wno-unused-function", "-fsyntax-only"]
    assert run(compiler, *flags, "-xc++", "-include", KERNELS / header, "/dev/null").stderr == ""
