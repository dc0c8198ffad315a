"""A context fits the machine, a lone client has all of it, and clients do not evict each other."""

import re
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from frozen_vocab.runtime.server import serving
from support.commands import FV, run
from support.ordinary import tensors_of, write_model
from support.serving import fv_serve, slots_of

CELL_BYTES = 2 * 2 * 256 * 2  # keys and values of two layers, at 16 bits


@pytest.fixture
def with_context(tmp_path):
    return lambda length: write_model(
        tmp_path / "m.gguf", tensors=tensors_of("llama", tokens=500), keys={"context_length": length}
    )


def leaving(mebibytes):
    """Flags that hide the rest of the machine's memory."""
    return ["--fit-target", (psutil.virtual_memory().total >> 20) - mebibytes]


def test_a_lone_client_has_the_whole_context(with_context):
    with fv_serve(with_context(8192)) as server:
        assert slots_of(server) == (8, 8192)
        assert server.request("/completion", {"prompt": [300] * 6000, "n_predict": 1})["tokens_evaluated"] == 6000


@pytest.mark.slow
@pytest.mark.parametrize("room", [200, 500, 1500])
def test_a_small_machine_gets_no_less_than_from_stock(stock_tools, with_context, tmp_path, room):
    model, log = with_context(1 << 17), ["-lv", 4, "--log-file", tmp_path / "log"]
    with fv_serve(model, *leaving(room), *log) as ours, serving(stock_tools, model, leaving(room)) as stock:
        (slots, cells), (stock_slots, stock_cells) = slots_of(ours), slots_of(stock)
    # Fused steps keep a few tensors for longer, which can cost one block of the cache.
    assert slots >= stock_slots
    assert cells >= stock_cells - 256
    assert 0 < float(re.findall(r"KV buffer size = +([\d.]+)", (tmp_path / "log").read_text())[-1]) < room


@pytest.mark.parametrize("limit", [{}, {"n_predict": 200}])
def test_clients_that_share_a_cache_all_finish(with_context, limit):
    request = {"prompt": [300] * 40, "ignore_eos": True} | limit
    with fv_serve(with_context(512), "-c", 512) as server, ThreadPoolExecutor(6) as pool:
        answers = list(pool.map(lambda _: server.request("/completion", request), range(6)))
    assert [answer.get("tokens_predicted") for answer in answers] == [200 if limit else 472] * 6


def test_a_context_that_cannot_fit_is_refused_as_it_loads(with_context):
    """The system would promise this much, since it is less than the machine has."""
    memory, swap = psutil.virtual_memory(), psutil.swap_memory()
    cells = (memory.total + swap.total - (20 << 20)) // CELL_BYTES
    result = run(*FV, "run", with_context(512), "a", "-n", 1, "-c", cells, "-ub", 1, "-fit", "off", check=False)
    assert (result.returncode, result.stdout) == (1, "")
    assert re.search(r"needs \d+ MiB of memory, and \d+ MiB are available", result.stderr)
