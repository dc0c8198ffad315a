import pytest
from frozen_vocab import convert
from support import real


@pytest.fixture(scope="session")
def real_gguf(shared):
    def make(name, outtype="f16"):
        def fill(folder):
            convert(getattr(real, name)(), folder / f"{name}.gguf", outtype=outtype)

        return shared(f"{name}-{outtype}", fill) / f"{name}.gguf"

    return make
