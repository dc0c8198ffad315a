"""The built kernels, called through ctypes."""

import ctypes
import itertools

import numpy as np

_POINTER = ctypes.c_void_p


class Table(ctypes.Structure):
    """fv_kernels, from kernels.h."""

    _fields_ = (
        ("name", ctypes.c_char_p),
        *((name, _POINTER) for name in ("rms_norm", "quantize")),
        ("gate_mul", _POINTER * 3),
        *((name, _POINTER) for name in ("rotate", "to_half")),
        ("ternary_dot", _POINTER * 2),
        ("one_pass_batch", ctypes.c_int),
        ("ternary_unpack", _POINTER * 2),
        *((name, _POINTER) for name in ("digit_matmul", "code_logits", "index_estimates", "index_select")),
        *((name, _POINTER) for name in ("half_dot", "softmax", "half_mix")),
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
