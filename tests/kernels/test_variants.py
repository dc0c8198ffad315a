"""Every vector variant against its scalar twin: natively where this CPU allows, else through SIMDe or qemu."""

import re
from pathlib import Path

import pytest
from support.commands import run
from support.kernels import COMMON_SOURCES, FLAGS, KERNELS, ggml_headers, native_variants

HERE = Path(__file__).parent
COMMON = ["-std=c++17", "-Wall", "-Wextra", "-Wshadow", "-Werror", "-ffp-contract=fast", f"-I{KERNELS}"]
SANITIZERS = ["-O1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
SHARED_BY = {"arm-128": "neon", "arm-dot": "neondot", "held-tiles": "neoni8mm"}
SHARED_BY |= {"x86-512": "avx512bw", "x86-512-dot": "avx512vnni"}


def check_twin(folder, tools, variant, compiler, flags, runner=()):
    flags = [*COMMON, *flags, "-isystem", ggml_headers(tools)]
    run(compiler, *flags, f"-DFV_ISA={variant}", "-c", KERNELS / "vector/variant.cpp", "-o", folder / "variant.o")
    sources = [HERE / "twin.cpp", *COMMON_SOURCES, folder / "variant.o"]
    run(compiler, *flags, f"-DVARIANT=fv_kernels_{variant}", *sources, "-o", folder / "twin")
    assert re.fullmatch(rf"{variant}: \d{{4}} checks passed\n", run(*runner, folder / "twin").stdout)


def test_the_list_of_variants():
    assert list(FLAGS) == ["avx512vbmi", "avx512vnni", "avx512bw", "avxvnni", "avx2", "neoni8mm", "neondot", "neon"]


@pytest.mark.parametrize("variant", FLAGS)
@pytest.mark.slow
def test_variant(tmp_path, tools, variant):
    if variant in native_variants(tools):
        check_twin(tmp_path, tools, variant, "c++", [*SANITIZERS, *FLAGS[variant].split()])
    elif variant.startswith("neon"):
        runner = ["qemu-aarch64", "-cpu", "cortex-a53" if variant == "neon" else "max"]
        check_twin(
            tmp_path, tools, variant, "aarch64-linux-gnu-g++", ["-O2", "-static", *FLAGS[variant].split()], runner
        )
    else:
        check_twin(
            tmp_path, tools, variant, "c++", ["-O1", "-DFV_EMULATED", "-Wno-psabi", "-isystem", HERE / "emulated"]
        )


@pytest.mark.parametrize("folder", [".", "formats", "isa", "scalar", "vector"])
@pytest.mark.slow
def test_each_header_stands_alone(tools, folder):
    for header in sorted(set(KERNELS.glob(f"{folder}/*.h")) - {KERNELS / "table.h", KERNELS / "isa/vectors.h"}):
        own = SHARED_BY.get(header.stem, header.stem)
        variant = own if own in FLAGS else "avx2"
        compiler = "aarch64-linux-gnu-g++" if variant.startswith("neon") else "x86_64-linux-gnu-g++"
        flags = [*COMMON, *FLAGS[variant].split(), "-isystem", ggml_headers(tools), "-Wno-unused", "-fsyntax-only"]
        flags += [] if folder == "scalar" else [f"-DFV_ISA={variant}"]
        assert run(compiler, *flags, "-xc++", "-include", header, "/dev/null").stderr == ""


def test_includes_point_one_way():
    layers = ["kernels", "threads", "operations", "planning"]
    for rank, layer in enumerate(layers):
        for path in (KERNELS.parent / layer).rglob("*.*"):
            assert set(re.findall(r'#include "(?:\.\./)+(\w+)/', path.read_text())).isdisjoint(layers[rank + 1 :]), path
