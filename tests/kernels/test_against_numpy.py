"""Every variant that this CPU runs, the scalar one included, on bytes that the converter packed."""

import numpy as np
import pytest
from frozen_vocab.formats.frozen_types import FV_CODE, FV_T1, FV_T2, signs
from frozen_vocab.formats.ggml_types import GGML_TYPES
from scipy.linalg import hadamard
from scipy.special import log_softmax, softmax
from support.kernels import FORMATS, HalfRows, call, library, multiply, native_variants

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
    """An input that reaches 127 has a step of one."""
    kind = PACKINGS[packing]
    return multiply(kernels.format(kind.name), kind.pack(weights), len(weights), values)


@pytest.mark.parametrize("packing", [0, 1])
@pytest.mark.parametrize("count", [1, 2, 3, 4, 5, 8, 9, 63, 180])
def test_ternary_sums_are_exact(variants, random, packing, count):
    for strips, blocks in random.integers(1, (8, 12), (4, 2)).tolist():
        weights = random.integers(-1, 2, (16 * strips, 64 * blocks), np.int8)
        values = random.integers(-127, 128, (count, 64 * blocks), np.int8)
        values[1:2], values[2:3] = 0, np.arange(64 * blocks) == 61
        values[:, 5] = 127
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


@pytest.mark.parametrize("name", [name for name in FORMATS if not name.startswith("FV_")])
@pytest.mark.parametrize("count", [1, 2, 7])
def test_each_format_against_its_dequantised_weights(variants, random, name, count):
    """The inputs are whole numbers, which rounding to int8 leaves as they are."""
    kind, rows, cols = next(kind for kind in GGML_TYPES.values() if kind.name == name), 32, 512
    data = random.integers(0, 256, (rows, kind.size((cols,))), np.uint8)
    blocks = data.reshape(-1, kind.block_bytes)
    # Wherever a scale or a float may have its exponent, that is made small.
    blocks[:, [1, min(3, kind.block_bytes - 1), -1, -min(3, kind.block_bytes)]] &= 0xBF
    blocks[:, 0] &= 0x7F if name == "MXFP4" else 0xFF
    x = random.integers(-127, 128, (count, cols)).astype(np.float32)
    x[:, ::4] = 127
    wanted = x @ kind.unpack(data, (rows, cols)).T.astype(float)
    for kernels in variants:
        y = multiply(kernels.format(name), data, rows, x)
        assert np.abs(y - wanted).max() <= 1e-5 * np.abs(wanted).max(), kernels.name


@pytest.mark.parametrize("name", ["Q1_0", "Q2_0", "PQ2_0", "PTQ1_0"])
def test_an_outlier_coarsens_no_more_than_32_values(variants, random, name):
    kind = next(kind for kind in GGML_TYPES.values() if kind.name == name)
    x = random.standard_normal((128, 128))
    x[np.arange(128), np.arange(128)] = 1000
    weights = np.where(np.eye(128), 1, -1).astype(np.float32)
    for kernels in variants:
        # Each row's sum and its one positive weight give back that input, as it was rounded.
        y = multiply(kernels.format(name), kind.pack(weights), 128, x)
        rounded = (y - y.sum(1, keepdims=True) / 126) / 2
        assert (np.abs(rounded - x) > 0.03).sum(1).max() < 32, kernels.name


def rounded_inputs(kernels, x):
    """As a ternary matmul sees them."""
    identity = np.eye(len(x) + -len(x) % 16, len(x), dtype=np.int8)
    return matmul(kernels, 0, identity, x[None])[0, : len(x)]


@pytest.mark.parametrize("size", [0, 1e-12, 1, 1e5, 1e12])
@pytest.mark.parametrize("n", [1, 72, 640])
def test_rounding_follows_the_training_arithmetic(variants, random, n, size):
    x = (random.standard_normal(n) * size).astype(np.float32)
    step = max(float(np.abs(x).max()), 1e-5) / 127
    for kernels in variants:
        assert rounded_inputs(kernels, x) == pytest.approx(np.rint(x.astype(float) / step) * step, rel=1e-5, abs=0)


def test_ties_round_to_even(variants):
    x = np.array([127, 0.5, 1.5, 2.5, -0.5, -1.5], np.float32) * 2**10
    for kernels in variants:
        assert (rounded_inputs(kernels, x) / 2**10).tolist() == [127, 0, 2, 2, 0, -2], kernels.name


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
