"""The wheels that `make wheel` leaves, and the runtime under other toolchains."""

import os
import sys
import venv
import zipfile
from pathlib import Path

import numpy as np
import pytest
from frozen_vocab import convert
from frozen_vocab.building.build import Build
from frozen_vocab.building.series import Series
from support import real
from support.agreement import LIMITS, llama_logits, random_tokens, rms_error
from support.commands import run
from support.indexed import divergences
from support.kernels import FLAGS, native_variants
from support.ordinary import write_model
from support.tiny import TOKENS

pytestmark = pytest.mark.platforms

ROOT = Path(__file__).parents[2]
GOLDEN = ROOT / "tests/golden/1"
LOGITS = np.load(GOLDEN / "logits.npz")
QEMU_ARM = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", "-cpu"]


def assert_golden(tools):
    for name in ("A", "B", "C-2bit", "C-1.6bit"):
        found = llama_logits(GOLDEN / f"{name}.gguf", LOGITS["tokens"], tools=tools)
        assert rms_error(found, LOGITS[name[0]]) <= LIMITS[name[0]], name


def emulated(folder, tools, *emulator):
    """A folder whose fv-probe runs the real one under qemu."""
    (folder / "fv-probe").write_text(f'#!/bin/sh\nexec {" ".join(emulator)} "{tools}/fv-probe" "$@"\n')
    (folder / "fv-probe").chmod(0o755)
    return folder


@pytest.fixture(scope="module")
def light(tmp_path_factory):
    """An environment with only frozen-vocab-core."""
    venv.create(folder := tmp_path_factory.mktemp("light"))
    (wheel,) = (ROOT / "dist").glob("frozen_vocab_core-*-py3-none-manylinux*.whl")
    run(sys.executable, "-m", "pip", "--python", folder / "bin/python", "install", wheel)
    return folder


@pytest.fixture(scope="module")
def bundled(light):
    return Path(run(light / "bin/fv", "build").stdout.strip())


def test_from_the_wheel_to_an_answer_with_no_compiler(light, bundled, tmp_path):
    assert bundled.is_relative_to(light)
    assert sum(path.stat().st_blocks * 512 for path in light.rglob("*") if not path.is_symlink()) < 300e6
    options = {"cwd": tmp_path, "env": os.environ | {"PATH": str(light / "bin"), "FV_CACHE": "/proc/none"}}
    run("fv-convert", f"{real.SMOLLM}-Instruct", "model.gguf", "--index", **options)
    result = run("fv", "run", "model.gguf", "-p", "What is the capital of France?", "-n", 30, "--temp", 0, **options)
    assert "Paris" in result.stdout
    assert "code index: using" in result.stderr


def test_the_light_wheel_generates_from_python_and_has_the_chat_page(light, tmp_path):
    script = f"""
import frozen_vocab, urllib.request as web
with frozen_vocab.serve({str(GOLDEN / "C-2bit.gguf")!r}, "--grammar", 'root ::= "a word"') as server:
    print(server.complete("A"))
    request = web.Request(server.url.removesuffix("v1"), headers={{"Accept-Encoding": "gzip"}})
    print(web.urlopen(request).headers.get_content_type())
"""
    environment = os.environ | {"PATH": str(light / "bin"), "FV_CACHE": "/proc/none", "NO_PROXY": "*"}
    assert run("python", "-c", script, cwd=tmp_path, env=environment).stdout == "a word\ntext/html\n"


def test_the_full_wheel_only_depends():
    (wheel,) = (ROOT / "dist").glob("frozen_vocab-*.whl")
    with zipfile.ZipFile(wheel) as archive:
        assert all(".dist-info/" in name for name in archive.namelist())
        metadata = archive.read(next(name for name in archive.namelist() if name.endswith("METADATA"))).decode()
    assert "Requires-Dist: frozen-vocab-core==" in metadata
    assert "Requires-Dist: torch" in metadata


@pytest.mark.parametrize("cpu", ["Opteron_G1", "Nehalem", "Haswell"])
def test_the_wheel_on_an_old_cpu(bundled, tmp_path, cpu):
    assert_golden(emulated(tmp_path, bundled, "qemu-x86_64", "-cpu", cpu))


def test_the_bindings_find_the_wheels_backends(bundled, tmp_path):
    script = "import sys, llama_cpp; print(llama_cpp.Llama(sys.argv[1])('A', max_tokens=5, temperature=0)['usage'])"
    (tmp_path / "libggml-cpu-planted.so").write_text("not a library")
    environment = os.environ | {"LLAMA_CPP_LIB_PATH": str(bundled), "LD_DEBUG": "files"}
    result = run(sys.executable, "-c", script, GOLDEN / "C-2bit.gguf", cwd=tmp_path, env=environment)
    assert "completion_tokens" in result.stdout
    assert "planted" not in result.stderr


def test_clang(tiny_folder, tmp_path, monkeypatch):
    options = ["-DCMAKE_C_COMPILER=clang", "-DCMAKE_CXX_COMPILER=clang++", "-DGGML_OPENMP=OFF"]
    tools = Build(options=options, targets=["fv-probe"]).ensure()
    convert(tiny_folder("B"), tmp_path / "b.gguf")
    ids = random_tokens(40, TOKENS)
    for variant in native_variants(tools):
        monkeypatch.setenv("FV_KERNEL", variant)
        assert_golden(tools)
        assert (
            rms_error(llama_logits(tmp_path / "b.gguf", ids, tools=tools), llama_logits(tmp_path / "b.gguf", ids)) < 0.1
        )


@pytest.fixture(scope="module")
def arm_tools():
    options = ["-DCMAKE_SYSTEM_NAME=Linux", "-DCMAKE_SYSTEM_PROCESSOR=aarch64", "-DGGML_NATIVE=OFF"]
    options += ["-DCMAKE_C_COMPILER=aarch64-linux-gnu-gcc", "-DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++"]
    options += ["-DGGML_BACKEND_DL=ON", "-DGGML_CPU_ALL_VARIANTS=ON", "-DFV_CPU_VARIANTS=^armv8.(0_1|2_1)$"]
    return Build(options=options, targets=["fv-probe"]).ensure()


@pytest.mark.parametrize("cpu", ["cortex-a53", "cortex-a76", "max"])
def test_aarch64(arm_tools, tmp_path, cpu):
    assert_golden(emulated(tmp_path, arm_tools, *QEMU_ARM, cpu))


@pytest.mark.parametrize(
    ("cpu", "kind", "is_repacked"),
    [
        ("cortex-a53", "Q4_K", False),
        ("cortex-a76", "Q4_K", False),
        ("cortex-a76", "Q4_0", True),
        ("cortex-a76", "Q8_0", True),
        ("cortex-a76", "Q1_0", False),
    ],
)
def test_arm_leaves_ggml_the_types_that_it_is_quicker_at(tools, arm_tools, tmp_path, cpu, kind, is_repacked):
    run(tools / "llama-quantize", "--pure", write_model(tmp_path / "f16.gguf"), model := tmp_path / "model.gguf", kind)
    folder, ids = emulated(tmp_path, arm_tools, *QEMU_ARM, cpu), random_tokens(6, TOKENS)
    assert divergences(llama_logits(model, ids, tools=folder), llama_logits(model, ids)).mean() < 0.01
    tree, source = arm_tools.parents[1] / "src", Path(__file__).with_name("load.cpp")
    flags = [f"-I{tree}/include", f"-I{tree}/ggml/include", f"-L{arm_tools}", f"-Wl,-rpath,{arm_tools}", "-lllama"]
    run("aarch64-linux-gnu-g++", source, *flags, "-o", tmp_path / "load")
    assert ("CPU_REPACK model buffer" in run(*QEMU_ARM, cpu, tmp_path / "load", model).stderr) == is_repacked


def test_our_code_compiles_for_windows(tools, tmp_path):
    tree, series = tools.parents[1] / "src", Series()
    folders = ["include", "src", "common", "vendor", "ggml/include", "ggml/src", "ggml/src/ggml-cpu"]
    flags = ["-std=c++17", *(f"-I{tree / folder}" for folder in folders), f"-I{tools.parent / 'src/fv'}"]
    flags += [f"-I{tree}/ggml/src/ggml-cpu/fv/kernels", *FLAGS["avx512vbmi"].split()]
    flags += ["-Wa,-muse-unaligned-vector-move", "-xc++", "-c", "-o", tmp_path / "o"]
    sources = [name for name in series.overlay() if name.endswith(".cpp")]
    for name in [*sources, *sorted(series.new_files()), "ggml/src/fv-library-folder.h"]:
        variant = ["-DFV_ISA=avx512vbmi"] if name.endswith("variant.cpp") else []
        run("x86_64-w64-mingw32-g++-posix", *flags, *variant, "-include", tree / name, "/dev/null")
