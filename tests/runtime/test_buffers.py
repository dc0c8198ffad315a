"""ggml's CPU buffers, which the series clears without touching them."""

import ctypes
import mmap

import pytest
from support.commands import peak_megabytes

POINTER, SIZE = ctypes.c_void_p, ctypes.c_size_t


@pytest.fixture(scope="module")
def ggml(tools):
    library = ctypes.CDLL(str(tools / "libggml-base.so"))
    for name in ("cpu_buffer_type", "buft_alloc_buffer", "cpu_buffer_from_ptr", "buffer_get_base"):
        getattr(library, f"ggml_backend_{name}").restype = POINTER
    return library


@pytest.mark.parametrize("size", [64, 2**20, 2**21 + 192])
def test_every_byte_is_cleared(ggml, size):
    buffer = POINTER(ggml.ggml_backend_buft_alloc_buffer(POINTER(ggml.ggml_backend_cpu_buffer_type()), SIZE(size)))
    for value in (7, 0, 9):
        ggml.ggml_backend_buffer_clear(buffer, value)
        assert ctypes.string_at(ggml.ggml_backend_buffer_get_base(buffer), size) == bytes([value]) * size
    ggml.ggml_backend_buffer_free(buffer)


def test_a_mapped_file_is_cleared_too(ggml, tmp_path):
    (tmp_path / "file").write_bytes(b"x" * 2**21)
    with (tmp_path / "file").open("rb") as file:
        mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
    start = POINTER(ctypes.addressof(ctypes.c_char.from_buffer(mapped)))
    ggml.ggml_backend_buffer_clear(POINTER(ggml.ggml_backend_cpu_buffer_from_ptr(start, SIZE(2**21))), 0)
    assert mapped[:] == bytes(2**21)


@pytest.mark.slow
def test_an_unused_cache_takes_no_memory(tools, real_gguf):
    command = [tools / "llama-completion", "-m", real_gguf("smollm"), "-p", "a", "-n", 1, "-c"]
    # The longer cache is 183 MB larger.
    short = peak_megabytes(*command, 256)
    assert peak_megabytes(*command, 8192) - short < 30
    assert peak_megabytes("env", "GGML_COMMIT_MEMORY=1", *command, 8192) - short > 170
