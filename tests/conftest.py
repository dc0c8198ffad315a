import functools

import pytest
from frozen_vocab import convert
from frozen_vocab.llama.build import Build
from support import tiny


@pytest.fixture(scope="session")
def tools():
    return Build().ensure()


@pytest.fixture(scope="session")
def stock_tools():
    return Build(stock=True).ensure()


@pytest.fixture(scope="session")
def tiny_folder(tmp_path_factory):
    """Gives an arm's checkpoint, which tests must not change."""
    return functools.cache(lambda arm: tiny.write_folder(tmp_path_factory.mktemp(f"tiny{arm}"), arm))


@pytest.fixture(scope="session")
def tiny_gguf(tiny_folder, tmp_path_factory):
    @functools.cache
    def make(arm, outtype="f16", ternary="2bit"):
        path = tmp_path_factory.mktemp("gguf") / f"{arm}.gguf"
        convert(tiny_folder(arm), path, outtype=outtype, ternary=ternary)
        return path

    return make
