"""The C side has the type ids, geometry and limits that the Python side gives."""

import ctypes
import sys

import pytest
from frozen_vocab.formats import limits
from frozen_vocab.formats.frozen_types import FROZEN_TYPES, FV_CODE, TERNARY_TYPES
from frozen_vocab.formats.ggml_types import GGML_TYPES
from frozen_vocab.formats.types import FORMAT_VERSION
from support.commands import run
from support.kernels import FORMATS, native_variants


@pytest.mark.slow
def test_the_headers(tools, tmp_path):
    wanted = {f"GGML_TYPE_{kind.name}": kind.id for kind in FROZEN_TYPES}
    wanted |= {f"LLAMA_FTYPE_MOSTLY_{kind.name}": kind.id for kind in TERNARY_TYPES.values()}
    wanted |= {
        "GGML_FV_GROUP_TOKENS": FV_CODE.row_multiple,
        "GGML_FV_MAX_CODE_BITS": limits.MAX_BITS,
        "GGML_FV_MAX_COLS": limits.MAX_LENGTH,
        "LLAMA_MAX_LAYERS": limits.MAX_LAYERS,
        "FV_MAX_INDEXED_WIDTH": limits.MAX_INDEXED_WIDTH,
        "FV_MAX_CONTEXT": limits.MAX_CONTEXT,
        "FV_FORMAT_VERSION": FORMAT_VERSION,
    }
    pairs = [*wanted.items(), *(("GGML_FV_STRIP_ROWS", kind.row_multiple) for kind in TERNARY_TYPES.values())]
    checks = "".join(f"static_assert({name} == {value});\n" for name, value in pairs)
    headers = ("llama-hparams", "fv/index-saving", "fv/weights")
    (tmp_path / "check.cpp").write_text("".join(f'#include "{name}.h"\n' for name in headers) + checks)
    folders = [f"-I{tools.parents[1] / 'src' / folder}" for folder in ("src", "include", "ggml/include")]
    run("c++", "-std=c++17", "-fsyntax-only", *folders, tmp_path / "check.cpp")


def test_the_kernels_formats(tools):
    kinds = {kind.name: kind for kind in (*GGML_TYPES.values(), *TERNARY_TYPES.values())}
    for name in FORMATS:
        found, kind = native_variants(tools)["scalar"].format(name), kinds[name]
        assert (found.type, found.block_cols, found.block_bytes) == (kind.id, kind.block_values, kind.block_bytes)


def test_the_built_library(tools):
    ggml = ctypes.CDLL(str(next(tools.glob("libggml-base.*"))))
    ggml.ggml_type_name.restype = ctypes.c_char_p
    # No file holds Q8_1, whose size the gguf package has wrong.
    for kind in (*FROZEN_TYPES, *(kind for kind in GGML_TYPES.values() if kind.name != "Q8_1")):
        found = (
            ggml.ggml_type_name(kind.id).decode().upper(),
            ggml.ggml_blck_size(kind.id),
            ggml.ggml_type_size(kind.id),
        )
        assert found == (kind.name, kind.block_values, kind.block_bytes)


def test_the_patched_gguf_package(tools):
    script = "import gguf; print([(k.value, k.name, *v) for k, v in gguf.GGML_QUANT_SIZES.items() if 'FV' in k.name])"
    found = run(sys.executable, "-B", "-c", script, cwd=tools.parents[1] / "src/gguf-py").stdout
    assert found == f"{[(kind.id, kind.name, kind.block_values, kind.block_bytes) for kind in FROZEN_TYPES]}\n"
