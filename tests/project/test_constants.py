"""The C side has the type ids, geometry and limits that the Python side gives."""

import ctypes
import sys

import pytest
from frozen_vocab.formats import limits
from frozen_vocab.formats.frozen_types import FROZEN_TYPES, FV_CODE, TERNARY_TYPES
from frozen_vocab.formats.ggml_types import GGML_TYPES
from frozen_vocab.formats.kernel_types import TUNED_TYPES
from frozen_vocab.formats.types import FORMAT_VERSION, MATRICES
from support.commands import run
from support.kernels import FORMATS, KERNELS


@pytest.mark.slow
def test_the_headers(tools, tmp_path):
    wanted = {f"GGML_TYPE_{kind.name}": kind.id for kind in FROZEN_TYPES}
    wanted |= {f"LLAMA_FTYPE_MOSTLY_{kind.name}": kind.id for kind in TERNARY_TYPES.values()}
    wanted |= {
        "GGML_FV_GROUP_TOKENS": FV_CODE.row_multiple,
        "GGML_FV_MAX_CODE_BITS": limits.MAX_BITS,
        "GGML_FV_MAX_COLS": limits.MAX_LENGTH,
        "LLAMA_MAX_LAYERS": limits.MAX_LAYERS,
        "llama_model_fv::MAX_CONTEXT": limits.MAX_CONTEXT,
        "llama_model_fv::FORMAT_VERSION": FORMAT_VERSION,
        "llama_model_fv::N_MATRICES": len(MATRICES),
    }
    for kind in (kind for kind in GGML_TYPES.values() if kind.name in TUNED_TYPES):
        wanted |= {f"FV_{kind.name}": kind.id, f"GGML_TYPE_{kind.name}": kind.id}
        wanted |= {f"FV_COLS<FV_{kind.name}>": kind.block_values, f"FV_BYTES<FV_{kind.name}>": kind.block_bytes}
    pairs = [*wanted.items(), *(("GGML_FV_STRIP_ROWS", kind.row_multiple) for kind in TERNARY_TYPES.values())]
    checks = "".join(f"static_assert({name} == {value});\n" for name, value in pairs)
    (tmp_path / "check.cpp").write_text(f'#include "fv/model.h"\n#include "{KERNELS}/formats.h"\n{checks}')
    folders = [f"-I{tools.parents[1] / 'src' / folder}" for folder in ("src", "include", "ggml/include")]
    run("c++", "-std=c++17", "-fsyntax-only", *folders, tmp_path / "check.cpp")


def test_the_tuned_types():
    assert sorted(TUNED_TYPES) == sorted(FORMATS)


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
