"""Our C++ compiles with no warning. llama.cpp's own headers count as the system's."""

import pytest
from frozen_vocab.building.series import Series
from support.commands import run

pytestmark = pytest.mark.slow

SERIES = Series()
# test_variants.py compiles the vector kernels, each with its own flags.
SOURCES = [name for name in SERIES.overlay() if name.endswith(".cpp") and ("/kernels/" not in name or "select" in name)]
HEADERS = [name for name in SERIES.overlay() if name.endswith(".h") and "ggml-cpu" not in name]
INCLUDED_BY = {"src/fv/sampler-reach.h": "src/llama-sampler.cpp"}  # whose private structures it reads


@pytest.mark.parametrize("name", SOURCES + HEADERS)
def test_no_warnings(tools, name):
    overlay, tree = SERIES.folder / "overlay", tools.parents[1] / "src"
    ours = [f"-I{overlay / folder}" for folder in ("src", "include", "ggml/include", "ggml/src/ggml-cpu/fv/kernels")]
    theirs = [
        f"-isystem{tree / f}" for f in ("include", "src", "common", "ggml/include", "ggml/src", "ggml/src/ggml-cpu")
    ]
    flags = ["-std=c++17", "-fsyntax-only", "-Wall", "-Wextra", "-Wpedantic", "-Werror"]
    file = tree / INCLUDED_BY[name] if name in INCLUDED_BY else overlay / name
    assert run("c++", *flags, *ours, *theirs, "-xc++", "-include", file, "/dev/null").stderr == ""
