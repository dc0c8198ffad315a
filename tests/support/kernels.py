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
FLAGS = dict(re.findall(r"^ +fv_add_variant\((\w+) *(.*)\)", _CMAKE.replace("${in_order}", _IN_ORDER), re.M))
FORMATS = re.findall(r'{FV_\w+, "(\w+)", \d+, \d+}', (KERNELS / "formats.h").read_text())


class MatmulKernels(ctypes.Structure):
    _fields_ = (("input_bytes", ctypes.c_int), ("encode", _POINTER), ("multiply", _POINTER))


class Table(ctypes.Structure):
    """fv_kernels, from kernels.h."""

    _fields_ = (
        ("name", ctypes.c_char_p),
        *((name, _POINTER) for name in ("rms_norm", "quantize")),
        ("gate_mul", _POINTER * 3),
        *((name, _POINTER) for name in ("rope_halves", "rope_pairs", "to_half", "hadamard")),
        ("ternary_dot", _POINTER * 2),
        ("one_pass_batch", ctypes.c_int),
        ("ternary_unpack", _POINTER * 2),
        *((name, _POINTER) for name in ("digit_matmul", "code_logits", "index_estimates", "index_select")),
        *((name, _POINTER) for name in ("half_dot", "soft_cap", "exponentiate", "half_mix", "blend")),
        *((name, _POINTER) for name in ("q8_0_to_half", "convolve", "delta_rule", "read", "lookup")),
        ("matmul", MatmulKernels * len(FORMATS)),
    )


class RowScale(ctypes.Structure):
    _fields_ = (("step", ctypes.c_float), ("sum", ctypes.c_int32))


class Inputs(ctypes.Structure):
    _fields_ = (("values", _POINTER), ("scales", _POINTER), ("cols", ctypes.c_int), ("count", ctypes.c_int))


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
        ("n_blocks", ctypes.c_int),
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
    supported = library(tools).fv_kernels_supported
    supported.restype = ctypes.POINTER(Table)
    return {table[0].name.decode(): table[0] for table in itertools.takewhile(bool, map(supported, itertools.count()))}


def call(function, *arguments, returns=None):
    def passed(value):
        if isinstance(value, np.ndarray):
            return _POINTER(value.ctypes.data)
        if isinstance(value, ctypes.Structure):
            return ctypes.pointer(value)
        return ctypes.c_float(value) if isinstance(value, float) else ctypes.c_ssize_t(value or 0)

    values = list(map(passed, arguments))
    return ctypes.CFUNCTYPE(returns, *map(type, values))(ctypes.cast(function, _POINTER).value)(*values)
