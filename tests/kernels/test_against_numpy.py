"""Every variant that this CPU runs, the scalar one included, on bytes that the converter packed."""

import numpy as np
import pytest
from frozen_vocab.formats.frozen_types import FV_CODE, FV_T1, FV_T2, signs
from frozen_vocab.formats.ggml_types import GGML_TYPES
from scipy.linalg import hadamard
from scipy.special import log_softmax, softmax
from support.kernels import FORMATS, HalfRows, Inputs, MatmulTask, RowScale, call, library, native_variants

PACKINGS = [FV_T2, FV_T1]


@pytest.fixture(scope="module")
def variants(tools):
    found = native_variants(tools)
    assert "scalar" in found
    return found.values()


@pytest.fixture
def random():
    return np.random.default_rng(0)


def matmul(kernels, packing, weights, values):
    (rows, cols), count = weights.shape, len(values)
    data, y = PACKINGS[packing].pack(weights), np.empty((count, rows), np.float32)
    scales = (RowScale * count)(*((1.0, total) for total in values.sum(1).tolist()))
    inputs = Inputs(values.ctypes.data, np.ctypeslib.as_array(scales).ctypes.data, cols, count)
    if count <= 8:
        call(kernels.ternary_dot[packing], data, rows // 16, inputs, 1.0, y, rows)
    else:
        call(kernels.ternary_unpack[packing], data, rows // 16, cols, digits := np.empty(rows * cols, np.uint8))
        call(kernels.digit_matmul, digits, rows // 16, inputs, 1.0, y, rows)
    return y


@pytest.mark.parametrize("packing", [0, 1])
@pytest.mark.parametrize("count", [1, 2, 3, 4, 5, 8, 9, 63, 512])
def test_ternary_sums_are_exact(variants, random, packing, count):
    for strips, blocks in random.integers(1, (8, 12), (4, 2)).tolist():
        weights = random.integers(-1, 2, (16 * strips, 64 * blocks), np.int8)
        values = random.integers(-127, 128, (count, 64 * blocks), np.int8)
        values[1:2], values[2:3] = 0, np.arange(64 * blocks) == 61
        for kernels in variants:
            assert np.array_equal(matmul(kernels, packing, weights, values), values @ weights.T.astype(float))


@pytest.mark.parametrize("packing", [0, 1])
@pytest.mark.parametrize("cols", [2048, 8192, 32768])
def test_the_largest_sums_do_not_overflow(variants, packing, cols):
    for kernels in variants:
        for count in range(1, 8):
            for weight, value in [(1, 127), (1, -127), (-1, 127)]:
                weights, values = np.full((16, cols), weight, np.int8), np.full((count, cols), value, np.int8)
                assert (matmul(kernels, packing, weights, values) == weight * value * cols).all()


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("count", [1, 2, 7])
def test_each_format_against_its_dequantised_weights(variants, random, name, count):
    """The inputs are whole numbers, which rounding to int8 leaves as they are."""
    kind, rows, cols = next(kind for kind in GGML_TYPES.values() if kind.name == name), 32, 512
    data = random.integers(0, 256, (rows, kind.size((cols,))), np.uint8)
    blocks = data.reshape(-1, kind.block_bytes)
    # Wherever a scale or a float may have its exponent, that is made small.
    blocks[:, [1, min(3, kind.block_bytes - 1), -1]] &= 0xBF
    x = random.integers(-127, 128, (count, cols)).astype(np.float32)
    x[:, ::32] = 127
    wanted, n_blocks = x @ kind.unpack(data, (rows, cols)).T.astype(float), cols // kind.block_values
    memory = np.empty(2**18 + 64, np.uint8)
    scratch = memory.ctypes.data + -memory.ctypes.data % 64
    for kernels in variants:
        own, y = kernels.matmul[FORMATS.index(name)], np.empty((count, rows), np.float32)
        call(own.encode, x, count * n_blocks, inputs := np.empty((count, n_blocks * own.input_bytes), np.uint8))
        weights, encoded = (data.ctypes.data, data.shape[1], rows, n_blocks), (inputs.ctypes.data, inputs.shape[1])
        call(own.multiply, MatmulTask(*weights, *encoded, count, y.ctypes.data, rows, scratch))
        assert np.abs(y - wanted).max() <= 1e-5 * np.abs(wanted).max(), kernels.name


@pytest.mark.parametrize("size", [0, 1e-12, 1, 1e5, 1e12])
@pytest.mark.parametrize("n", [1, 72, 640])
@pytest.mark.parametrize("with_norm", [0, 1])
def test_quantize_follows_the_training_arithmetic(variants, random, n, size, with_norm):
    x = (random.standard_normal(n) * size).astype(np.float32)
    normed = x / np.sqrt(np.mean(x.astype(float) ** 2) + 1e-6) if with_norm else x.astype(float)
    step = max(np.abs(normed).max(), 1e-5) / 127
    for kernels in variants:
        scale = call(kernels.quantize, x, n, with_norm, 640, q := np.ones(640, np.int8), returns=RowScale)
        assert (scale.step, scale.sum) == (pytest.approx(step, rel=1e-5), q.sum())
        assert np.array_equal(q, np.pad(np.rint(normed / step), (0, 640 - n)))


def test_ties_round_to_even(variants):
    x = np.array([127, 0.5, 1.5, 2.5, -0.5, -1.5, 0, 0], np.float32) * 2**10
    x = np.concatenate([x, np.zeros(56, np.float32)])
    for kernels in variants:
        call(kernels.quantize, x, 64, 1, 64, q := np.empty(64, np.int8), returns=RowScale)
        assert q[:6].tolist() == [127, 0, 2, 2, 0, -2], kernels.name


@pytest.mark.parametrize("bits", [128, 136, 512, 1024])
@pytest.mark.parametrize("outlier", [1, 20])
def test_the_head_adds_under_a_hundredth_of_a_nat(variants, tools, random, bits, outlier):
    packed = random.integers(0, 256, (4096, bits // 8), np.uint8)
    query, prior = random.standard_normal(bits), random.integers(-32767, 32768, 4096, np.int16)
    query[3] *= outlier
    query = (3 * query / query.std()).astype(np.float32)
    packed[0] = np.packbits(query > 0)  # the largest sum there can be
    wanted = signs(packed) @ query.astype(float) / bits**0.5 + prior * 1e-4 - 9
    memory = np.empty(17_000, np.uint8)
    tables = memory[-memory.ctypes.data % 64 :]
    call(library(tools).fv_prepare_code_query, query, bits, -9.0, tables)
    for kernels in variants:
        found = np.empty(4096, np.float32)
        call(kernels.code_logits, FV_CODE.pack(packed), 64, bits // 8, tables, prior, 1e-4, found)
        assert np.sqrt(np.mean((log_softmax(found[1:]) - log_softmax(wanted[1:])) ** 2)) <= 0.01
        assert np.abs(found - wanted).max() < 0.05


def test_row_kernels(variants, random):
    x, weight, other = random.standard_normal((3, 74), np.float32) * 3
    gelu = 0.5 * x * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3)))
    rotated = (x[:37] + 1j * x[37:]) * (weight[:37] + 1j * weight[37:])
    for kernels in variants:
        call(kernels.rms_norm, x, weight, other, 0.5, 74, y := np.empty_like(x))
        assert y == pytest.approx(x / np.sqrt(np.mean(x**2) + 0.5) * weight + other, abs=1e-5)
        for kernel, activated in zip(kernels.gate_mul, (gelu, x / (1 + np.exp(-x)), x.clip(0) ** 2), strict=True):
            call(kernel, x, other, 74, y)
            assert y == pytest.approx(activated * other, abs=1e-5)
        call(kernels.rope_halves, x, weight, 74, y)
        assert y == pytest.approx(np.concatenate([rotated.real, rotated.imag]), abs=1e-5)
        call(kernels.hadamard, x, 64, y)
        assert y[:64] == pytest.approx(hadamard(64) @ x[:64] / 8, abs=1e-5)
        call(kernels.to_half, x, 64, halves := np.empty(64, np.float16))
        assert np.array_equal(halves, x[:64].astype(np.float16))


def test_attention(variants, random):
    cache, queries = random.standard_normal((50, 48)).astype(np.float16), random.standard_normal((4, 48), np.float32)
    queries /= 5
    index = random.permutation(50)[:37].astype(np.int32)
    rows, seen = HalfRows(cache.ctypes.data, 48, index.ctypes.data, 37, 48), cache[index].astype(float)
    for kernels in variants:
        call(kernels.half_dot, rows, queries, 48, 4, scores := np.empty((40, 4), np.float32))
        call(kernels.exponentiate, scores, 37, np.empty(4, np.float32), totals := np.empty(4, np.float32))
        call(kernels.half_mix, rows, scores, 4, y := np.empty_like(queries), 48)
        assert y / totals[:, None] == pytest.approx(softmax(queries @ seen.T, axis=1) @ seen, abs=1e-5)
