"""GGUF arrays, which the series reads in bulk."""

import ctypes

import gguf
import numpy as np
import pytest

POINTER, SIZE = ctypes.c_void_p, ctypes.c_size_t
RANDOM = np.random.default_rng(0)
# Around the lengths that are copied and read at once, and enough others to end a read at every kind of place.
LENGTHS = [0, 1, 31, 32, 33, 2**16 - 8, 0, 2**16, 2**17 + 1, *RANDOM.integers(0, 40, 60_000), 0]
TEXTS = [RANDOM.integers(97, 123, length, np.uint8).tobytes() for length in LENGTHS]
NUMBERS = RANDOM.integers(0, 2**31, 1000).tolist()


class Options(ctypes.Structure):
    _fields_ = (("no_alloc", ctypes.c_bool), ("context", POINTER))


@pytest.fixture(scope="module")
def ggml(tools):
    library = ctypes.CDLL(str(tools / "libggml-base.so"))
    library.gguf_init_from_file.restype = library.gguf_get_arr_data.restype = POINTER
    library.gguf_get_arr_str.restype = ctypes.c_char_p
    return library


@pytest.fixture
def path(tmp_path):
    writer = gguf.GGUFWriter(tmp_path / "arrays.gguf", "none")
    writer.add_array("texts", TEXTS)
    writer.add_array("numbers", NUMBERS)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    return tmp_path / "arrays.gguf"


def test_every_value_is_read(ggml, path):
    file = POINTER(ggml.gguf_init_from_file(bytes(path), Options(True)))
    texts, numbers = (SIZE(ggml.gguf_find_key(file, key)) for key in (b"texts", b"numbers"))
    assert [ggml.gguf_get_arr_str(file, texts, SIZE(i)) for i in range(ggml.gguf_get_arr_n(file, texts))] == TEXTS
    data = ctypes.string_at(ggml.gguf_get_arr_data(file, numbers), 4 * ggml.gguf_get_arr_n(file, numbers))
    assert np.frombuffer(data, np.int32).tolist() == NUMBERS
    ggml.gguf_free(file)


@pytest.mark.parametrize("kept", [200, 2**16, 2**20, -1])
def test_a_file_cut_short_is_refused(ggml, path, kept):
    path.write_bytes(path.read_bytes()[:kept])
    assert ggml.gguf_init_from_file(bytes(path), Options(True)) is None
