"""Arm is not timed, so its kernels are held to stock's in instructions and in estimated cycles. `-s` prints those."""

import functools

import pytest
from support import arm

pytestmark = pytest.mark.platforms

CORES = {"neondot": ("neoverse-n1", "apple-m1"), "neoni8mm": ("neoverse-v2", "apple-m2")}
BATCH = 48
LEAST_ALONE = 0.9  # in cycles for one input, which a batch must make up for

REPACKED = ["Q4_K", "Q5_K", "Q6_K", "IQ4_NL", "MXFP4", "Q1_0", "Q4_0", "Q8_0"]
LEFT_TO_GGML = ("Q4_0", "Q8_0")
BY_ROWS = ["Q2_0", "TQ1_0", "TQ2_0", "Q4_1", "Q5_0", "Q5_1", "Q2_K", "Q3_K", "IQ4_XS"]
BY_ROWS += ["IQ3_S", "IQ3_XXS", "IQ2_S", "IQ2_XS", "IQ2_XXS", "IQ1_M", "IQ1_S"]


@pytest.fixture(scope="module")
def gains(stock_tools, tmp_path_factory):
    """Stock's instructions over ours, and then its cycles over ours on each core."""

    @functools.cache
    def program(variant):
        return arm.build(tmp_path_factory.mktemp(variant), stock_tools.parents[1] / "src/ggml", variant)

    def measure(variant, kind, inputs):
        ours, stock = (program(variant).trace(kind, inputs, kernel) for kernel in ("ours", "stock"))
        assert min(len(ours), len(stock)) >= arm.WEIGHTS * inputs / 32
        found = [len(stock) / len(ours), *(arm.cycles(stock, core) / arm.cycles(ours, core) for core in CORES[variant])]
        print(f"\n{variant} {kind} {inputs}:", *(f"{gain:.2f}" for gain in found))
        return found

    return measure


@pytest.mark.parametrize("kind", REPACKED)
@pytest.mark.parametrize("variant", CORES)
def test_we_take_a_repacked_type_where_we_are_ahead(gains, variant, kind):
    (_, *alone), in_a_batch = gains(variant, kind, 1), gains(variant, kind, BATCH)
    is_ahead = min(in_a_batch) > 1 and min(alone) >= LEAST_ALONE
    assert is_ahead == (kind not in LEFT_TO_GGML)


@pytest.mark.parametrize("kind", BY_ROWS)
def test_the_other_types_take_fewer_instructions(gains, kind):
    """Stock multiplies these one input at a time, so that is where it comes closest."""
    instructions, *cycles = gains("neondot", kind, 1)
    assert instructions > 1
    assert min(cycles) >= LEAST_ALONE
