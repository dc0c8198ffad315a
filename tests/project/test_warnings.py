"""Our C++ compiles with no warning. llama.cpp's own headers count as the system's."""

import sys
from pathlib import Path

import pytest
from frozen_vocab.building.series import Series
from support.commands import run

pytestmark = pytest.mark.slow

SERIES = Series()
# test_variants.py compiles the vector kernels, each with its own flags.
SOURCES = [name for name in SERIES.overlay() if name.endswith(".cpp") and ("/kernels/" not in name or "select" in name)]
HEADERS = [name for name in SERIES.overlay() if name.endswith(".h") and "/kernels/" not in name]
NEW_IN_PATCHES = sorted(SERIES.new_files())


@pytest.mark.parametrize("name", SOURCES + HEADERS + NEW_IN_PATCHES)
def test_no_warnings(tools, name):
    overlay, tree = SERIES.folder / "overlay", tools.parents[1] / "src"
    ours = [f"-I{overlay / folder}" for folder in ("src", "include", "ggml/include", "ggml/src/ggml-cpu/fv/kernels")]
    folders = (
        "include",
        "src",
        "common",
        "ggml/include",
        "ggml/src",
        "ggml/src/ggml-cpu",
        "vendor",
        "tools/server",
        "tools/mtmd",
    )
    theirs = [f"-isystem{tree / folder}" for folder in (*folders, Path(name).parent)]
    flags = ["-std=c++17", "-fsyntax-only", "-Wall", "-Wextra", "-Wpedantic", "-Werror"]
    file = tree / name if name in NEW_IN_PATCHES else overlay / name
    assert run("c++", *flags, *ours, *theirs, "-xc++", "-include", file, "/dev/null").stderr == ""


def test_the_files_that_patches_add_are_formatted(tools):
    """`make lint` sees only the overlay."""
    style = f"--style=file:{SERIES.folder.parent / '.clang-format'}"
    formatter = Path(sys.executable).with_name("clang-format")
    assert NEW_IN_PATCHES
    run(formatter, style, "--dry-run", "--Werror", *NEW_IN_PATCHES, cwd=tools.parents[1] / "src")
