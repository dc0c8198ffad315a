import gguf
import numpy as np
import pytest
from frozen_vocab.formats import prior
from frozen_vocab.formats.frozen_types import FV_CODE, FV_T1, FV_T2, signs
from frozen_vocab.formats.ggml_types import Q8_0


@pytest.mark.parametrize(("kind", "block_bytes"), [(FV_T2, 256), (FV_T1, 208)])
def test_ternary_round_trip(kind, block_bytes):
    random = np.random.default_rng(0)
    for rows, columns in random.integers(1, 300, (60, 2)).tolist():
        weights = random.integers(-1, 2, (rows, columns), np.int8)
        data = kind.pack(weights)
        assert len(data) == -(-rows // 16) * -(-columns // 64) * block_bytes
        assert np.array_equal(kind.unpack(data, (rows, columns)), weights)


def test_ternary_bytes_are_where_the_format_page_puts_them():
    digits = np.random.default_rng(0).integers(0, 3, (32, 128))
    two, one = (kind.pack(digits.astype(np.int8) - 1).reshape(2, 2, -1) for kind in (FV_T2, FV_T1))

    def fraction(values):
        return -(-sum(int(d) * 3 ** (4 - i) for i, d in enumerate(values)) * 256 // 243)

    for strip, block, row in np.ndindex(2, 2, 16):
        own = digits[16 * strip + row, 64 * block :]
        for line, j in np.ndindex(4, 4):
            at = 64 * line + 4 * row + j
            assert two[strip, block, at] == sum(own[16 * line + 4 * s + j] << 2 * s for s in range(4))
            assert line == 3 or one[strip, block, at] == fraction(own[20 * line + 4 * s + j] for s in range(5))
        assert one[strip, block, 192 + row] == fraction(own[60:64])


def test_code_bytes_are_where_the_format_page_puts_them():
    packed = np.random.default_rng(0).integers(0, 256, (70, 3), np.uint8)
    data = FV_CODE.pack(packed).reshape(2, 3, 64)
    for token, byte in np.ndindex(70, 3):
        assert data[token // 64, byte, token % 16 * 4 + token % 64 // 16] == packed[token, byte]
    assert signs(np.array([[0b1000_0010]], np.uint8)).tolist() == [[1, -1, -1, -1, -1, -1, 1, -1]]


def test_codes_round_trip():
    random = np.random.default_rng(0)
    for tokens, code_bytes in random.integers(1, (500, 129), (40, 2)).tolist():
        packed = random.integers(0, 256, (tokens, code_bytes), np.uint8)
        assert np.array_equal(FV_CODE.unpack(FV_CODE.pack(packed), (tokens, code_bytes * 8)), packed)


@pytest.mark.parametrize("span", [0, 22, 128, 1e9])
def test_prior_is_right_to_a_thousandth(span):
    values = np.random.default_rng(0).uniform(-span - 2, -2, 1001).astype(np.float32)
    assert np.abs(prior.decode(prior.encode(values))[:1001] - values).max() <= 1e-3


def test_q8_0_matches_the_gguf_library():
    values = np.random.default_rng(0).standard_normal((64, 256), np.float32)
    values[0], values[1], values[1, ::32] = 0, np.arange(256) % 32 - 15.5, 127
    kind = gguf.GGMLQuantizationType.Q8_0
    assert Q8_0.pack(values).tobytes() == gguf.quantize(values, kind).tobytes()
