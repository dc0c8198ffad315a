import functools

import pytest
from support import real

from frozen_vocab import convert


@pytest.fixture(scope="session")
def real_gguf(tmp_path_factory):
    @functools.cache
    def make(name):
        path = tmp_path_factory.mktemp("real") / f"{name}.gguf"
        convert(getattr(real, name)(), path, outtype="f16")
        return path

    return make
