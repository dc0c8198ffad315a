import functools

import pytest
from frozen_vocab import convert
from support import real


@pytest.fixture(scope="session")
def real_gguf(tmp_path_factory):
    @functools.cache
    def make(name):
        path = tmp_path_factory.mktemp("real") / f"{name}.gguf"
        convert(getattr(real, name)(), path, outtype="f16")
        return path

    return make
