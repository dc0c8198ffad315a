"""The built kernels, called through ctypes."""

import ctypes
import itertools
import re

import numpy as np
from frozen_vocab.building.series import Series

_POINTER = ctypes.c_void_p
KERNELS = Series().folder / "overlay/ggml/src/ggml-cpu/fv/kernels"
_CMAKE = (KERNELS / "CMakeLists.txt").read_text()
_IN_ORDER = re.search(r"set\(in_order (.*)\)", _CMAKE)[1]
# Each variant's, as GCC gets them.
FLAGS = dict(re.findall(r"^ +fv_add_variant\((\w+) +\w+ *(.*)\)", _CMAKE.replace("${in_order}", _IN_ORDER), re.M))
FORMATS = sorted(
    re.findall(r'FORMAT = {\d+, "(\w+)"', "".join(path.read_text() for path in KERNELS.glob("formats/*.h")))
)
COMMON_SOURCES = [KERNELS / name for name in ("scalar/scalar.cpp", "codes.cpp", "formats/packed-grids.cpp")]


class MatmulKernels(ctypes.Structure):
    _fields_ = (
        ("type", ctypes.c_int),
        ("name", ctypes.c_char_p),
        *((name, ctypes.c_int) for name in ("block_cols", "block_bytes")),
        ("has_strips", ctypes.c_bool),
        *((name, _POINTER) for name in ("input_bytes", "scratch_bytes", "encode", "multiply", "lookup")),
    )


class Table(ctypes.Structure):
    """fv_kernels, from kernels.h."""

    _fields_ = (
        ("name", ctypes.c_char_p),
        ("features", ctypes.c_int),
        ("rms_norm", _POINTER),
        ("gate_mul", _POINTER * 3),
        *((name, _POINTER) for name in ("rope_halves", "rope_pairs", "to_half", "hadamard")),
        *((name, _POINTER) for name in ("code_logits", "index_estimates", "index_select")),
        *((name, _POINTER) for name in ("decode_residual", "residual_logits")),
        *((name, _POINTER) for name in ("half_dot", "soft_cap", "exponentiate", "half_mix", "blend")),
        *((name, _POINTER) for name in ("q8_0_to_half", "convolve", "delta_rule", "read")),
        ("formats", ctypes.POINTER(MatmulKernels)),
        ("n_formats", ctypes.c_int),
    )

    def format(self, name):
        return next(each for each in self.formats[: self.n_formats] if each.name.decode() == name)


class HalfRows(ctypes.Structure):
    _fields_ = (
        ("base", _POINTER),
        ("stride", ctypes.c_size_t),
        ("index", _POINTER),
        ("count", ctypes.c_int),
        ("length", ctypes.c_int),
        ("next", _POINTER),
    )


class MatmulTask(ctypes.Structure):
    _fields_ = (
        ("rows", _POINTER),
        ("row_stride", ctypes.c_size_t),
        ("n_rows", ctypes.c_int),
        ("n_cols", ctypes.c_int),
        ("scale", ctypes.c_float),
        ("inputs", _POINTER),
        ("input_stride", ctypes.c_size_t),
        ("n_inputs", ctypes.c_int),
        ("y", _POINTER),
        ("y_stride", ctypes.c_size_t),
        ("scratch", _POINTER),
    )


def library(tools):
    return ctypes.CDLL(str(next(tools.glob("libggml-cpu.*"))))


def native_variants(tools):
    find, supported = library(tools).ggml_fv_get_proc_address, library(tools).fv_kernels_supported
    find.restype, supported.restype = ctypes.POINTER(ctypes.c_int), ctypes.POINTER(Table)
    tables = (supported(find(b"ggml_fv_cpu")[0], index) for index in itertools.count())
    return {table[0].name.decode(): table[0] for table in itertools.takewhile(bool, tables)}


def ggml_headers(tools):
    return tools.parents[1] / "src/ggml/src"


def multiply(own, data, rows, x):
    """With one format's kernels. `data` holds whole strips."""
    (count, cols), y = x.shape, np.empty((len(x), rows), np.float32)
    inputs = np.empty((count, call(own.input_bytes, cols, returns=ctypes.c_size_t) + 63 & -64), np.uint8)
    for values, encoded in zip(x.astype(np.float32), inputs, strict=True):
        call(own.encode, values, cols, encoded)
    memory = np.empty(call(own.scratch_bytes, cols, returns=ctypes.c_size_t) + 64, np.uint8)
    weights, encoded = (data.ctypes.data, data.nbytes // rows, rows, cols, 1), (inputs.ctypes.data, inputs.shape[1])
    scratch = memory.ctypes.data + -memory.ctypes.data % 64
    call(own.multiply, MatmulTask(*weights, *encoded, count, y.ctypes.data, rows, scratch))
    return y


def call(function, *arguments, returns=None):
    def passed(value):
        if isinstance(value, np.ndarray):
            return _POINTER(value.ctypes.data)
        if isinstance(value, ctypes.Structure):
            return ctypes.pointer(value)
        return ctypes.c_float(value) if isinstance(value, float) else ctypes.c_ssize_t(value or 0)

    values = list(map(passed, arguments))
    return ctypes.CFUNCTYPE(returns, *map(type, values))(ctypes.cast(function, _POINTER).value)(*values)
