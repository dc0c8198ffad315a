"""The indexed head against the plain one, on seeded weights: agreement, not quality."""

import numpy as np
import pytest
from support.agreement import random_tokens
from support.indexed import divergences, index_of, logits_of
from support.kernels import native_variants
from support.ordinary import LAYERS, TOKENS

IDS = random_tokens(48, TOKENS)


def check(model, tolerance, **options):
    """The likeliest tokens are exact, most others are estimates, and those can be replaced."""
    plain, found = logits_of(model, IDS, **options), logits_of(model, IDS, index_of(model), **options)
    is_exact = np.abs(found - plain) <= tolerance
    assert np.isfinite(found).all()
    assert np.take_along_axis(is_exact, np.argsort(-plain)[:, :10], 1).all()
    assert np.array_equal(found.argmax(1), plain.argmax(1))
    assert 0.03 < is_exact.mean() < 0.5
    assert divergences(found, plain).mean() < 0.005
    assert np.abs(logits_of(model, IDS, index_of(model), exact=True, **options) - plain).max() <= tolerance


@pytest.mark.parametrize("architecture", [name for name in LAYERS if name != "chameleon"])
@pytest.mark.slow
def test_architectures(indexed, architecture):
    check(indexed(architecture), 1e-5)


@pytest.mark.parametrize("kind", ["F32", "BF16", "Q8_0", "Q5_0", "Q6_K", "Q4_0", "Q4_K", "IQ4_NL", "IQ4_XS"])
@pytest.mark.slow
def test_types(indexed, kind):
    check(indexed("llama", kind), 1e-4)


@pytest.mark.slow
def test_three_bit_rows(indexed):
    """At the usual width they are hardly larger than their codes, and the runtime reads them whole."""
    check(indexed("llama", "Q3_K", width=512), 1e-4)


@pytest.mark.slow
def test_two_bit_rows(indexed):
    check(indexed("llama", "Q2_0", width=512), 1e-4)


def test_a_tied_head(indexed):
    check(indexed("gemma2", "Q4_0"), 1e-4)


@pytest.mark.parametrize("batch", [3, 16])
def test_small_batches(indexed, batch):
    check(indexed("phi2", "Q8_0"), 1e-4, batch=batch)


@pytest.mark.parametrize("batch", [1, 2, 13])
@pytest.mark.parametrize("kind", ["Q8_0", "Q5_0"])
def test_every_kernel_gives_the_plain_heads_bits(tools, indexed, monkeypatch, kind, batch):
    model = indexed("bitnet", kind)
    for variant in native_variants(tools):
        monkeypatch.setenv("FV_KERNEL", variant)
        check(model, 0, batch=batch)


def test_the_number_of_threads_changes_nothing(indexed):
    model = indexed("llama", "Q8_0")
    wanted = logits_of(model, IDS, index_of(model), threads=1, options=["--flash-attn", "0"])
    for threads in (2, 7):
        found = logits_of(model, IDS, index_of(model), threads=threads, options=["--flash-attn", "0"])
        assert np.array_equal(found, wanted)


def test_a_batch_that_wants_many_rows_takes_the_plain_head(indexed):
    assert np.array_equal(logits_of(indexed(), IDS, index_of(indexed()), batch=24), logits_of(indexed(), IDS, batch=24))
