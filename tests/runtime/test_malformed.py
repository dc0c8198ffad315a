"""The loader under AddressSanitizer and UBSan: good files run clean, and bad ones get a message."""

import math
from pathlib import Path

import frozen_vocab
import numpy as np
import pytest
from frozen_vocab.building.build import Build
from frozen_vocab.formats.frozen_types import FV_CODE, FV_T2
from frozen_vocab.formats.ggml_types import F16, F32, I16, Q8_0
from frozen_vocab.runtime.tools import own_environment
from support.agreement import LIMITS, llama_logits, random_tokens, reference_logits, rms_error
from support.commands import run
from support.gguf_edit import edited
from support.indexed import DAMAGE, index_of, logits_of
from support.kernels import native_variants
from support.pretrained import transformers_logits, write_pretrained
from support.tiny import TOKENS, WIDE, tensors_of, write_folder

pytestmark = pytest.mark.slow

_FLAGS = "-fsanitize=address,undefined -fno-sanitize-recover=all"
# ggml measures a graph by stepping a null pointer, which is upstream's and harmless.
_FLAGS += " -fno-sanitize=pointer-overflow"
# No build type, so no optimising: it compiles in a third of the time.
SANITIZED = ["-DCMAKE_BUILD_TYPE=None", f"-DCMAKE_C_FLAGS={_FLAGS}", f"-DCMAKE_CXX_FLAGS={_FLAGS}", "-DGGML_OPENMP=OFF"]
VERSION_1 = Path(__file__).parents[1] / "golden/90cf033"
UP = "blk.1.ffn_up.weight"


@pytest.fixture(scope="module")
def sanitized():
    return Build(options=SANITIZED, targets=["fv-probe"]).ensure()


def refusal(tools, *arguments):
    result = run(tools / "fv-probe", *arguments, check=False)
    assert result.returncode == 1
    assert "Sanitizer" not in result.stderr
    assert "runtime error" not in result.stderr
    return result.stderr


@pytest.mark.parametrize(("arm", "ternary"), [("B", "2bit"), ("C", "2bit"), ("C", "1.6bit")])
@pytest.mark.parametrize(("batch", "threads"), [(1, 1), (1, 9), (3, 2), (5, 3), (40, 2)])
def test_good_files_run_clean(sanitized, tiny_folder, tiny_gguf, arm, ternary, batch, threads):
    ids = random_tokens(40, TOKENS)
    found = llama_logits(tiny_gguf(arm, ternary=ternary), ids, batch=batch, threads=threads, tools=sanitized)
    assert rms_error(found, reference_logits(tiny_folder(arm), ids)) <= LIMITS[arm]


@pytest.mark.parametrize(("architecture", "width"), [("gemma2", 256), ("llama", 200)])
def test_a_frozen_vocabulary_runs_clean(sanitized, frozen, architecture, width):
    (_, model), ids = frozen(architecture, width), [1, 9000, 700]
    whole = logits_of(model, ids, batch=3, threads=3, tools=sanitized)
    assert np.array_equal(logits_of(model, ids, index=model, batch=3, exact=True, tools=sanitized), whole)


@pytest.mark.parametrize("shape", ["qwen3", "qwen35", "qwen3moe"])
@pytest.mark.parametrize(("kind", "cache"), [("Q1_0", "q8_0"), ("PTQ1_0", "f16"), ("Q4_K_M", "f16")])
def test_upstreams_graphs_run_clean(sanitized, qwen, shape, kind, cache):
    model, ids, options = qwen(shape, kind), random_tokens(21, TOKENS), {"options": ["--cache-type", cache]}
    alone, together = (llama_logits(model, ids, batch=n, threads=3, tools=sanitized, **options) for n in (1, 21))
    assert np.array_equal(alone, together)


def test_large_batches_of_a_wide_model_run_clean(sanitized, tools, tmp_path, monkeypatch):
    if "avx2" in native_variants(tools):
        monkeypatch.setenv("FV_KERNEL", "avx2")
    frozen_vocab.convert(write_folder(tmp_path, "C", tensors_of("C", WIDE), WIDE), tmp_path / "c.gguf")
    ids = random_tokens(60, TOKENS)
    found = llama_logits(tmp_path / "c.gguf", ids, batch=60, threads=2, tools=sanitized)
    assert rms_error(found, reference_logits(tmp_path, ids)) <= LIMITS["C"]


@pytest.mark.parametrize(("batch", "threads"), [(1, 1), (1, 5), (7, 2)])
def test_an_indexed_model_runs_clean(sanitized, indexed, batch, threads):
    model, ids = indexed("phi2", "Q5_0"), random_tokens(7, TOKENS)
    options = {"batch": batch, "threads": threads, "tools": sanitized}
    found, wanted = (logits_of(model, ids, index_of(model), exact=exact, **options) for exact in (False, True))
    assert 0.03 < np.mean(found == wanted) < 0.5
    assert np.array_equal(found.argmax(1), wanted.argmax(1))


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_index_runs_clean(sanitized, indexed, tmp_path, damage):
    change, words = DAMAGE[damage]
    (tmp_path / "index").write_bytes(change(index_of(indexed()).read_bytes()))
    (line,) = run(sanitized / "fv-probe", indexed(), env=own_environment(tmp_path / "index")).stderr.splitlines()
    assert words in line


def test_an_unedited_copy_loads(sanitized, tiny_gguf, tmp_path):
    run(sanitized / "fv-probe", edited(tiny_gguf("C"), tmp_path / "copy.gguf"))


@pytest.mark.parametrize(
    ("key", "value", "words"),
    [
        ("format_version", 2, "format version 2"),
        ("format_version", None, "format_version is missing"),
        ("format_version", "1", "must have type"),
        ("arm", "B", "has type fv_t2"),
        ("arm", "D", "must be B or C"),
        ("code_bits", 256, "wrong shape"),
        ("code_bits", 2048, "code bits"),
        ("code_bits", 0, "code bits"),
        ("ternary_scales", [1.0] * 13, "14 f32 scales"),
        ("ternary_scales", [1] * 14, "14 f32 scales"),
        ("ternary_scales", [math.nan] * 14, "finite and positive"),
        ("ternary_scales", [-1.0] * 14, "finite and positive"),
        ("ternary_scales", None, "ternary_scales is missing"),
        ("prior_step", math.inf, "not finite"),
        ("embedding_length", 128, "wrong shape"),
        ("embedding_length", 2**31, "width"),
        ("feed_forward_length", 0, "feed-forward"),
        ("block_count", 1, "one entry a layer"),
        ("block_count", 0, "layer"),
        ("block_count", 10_000, "layer"),
        ("expert_used_count", 2, "not part of the format"),
        ("final_logit_softcapping", 30.0, "not part of the format"),
        ("attention.head_count", 3, "multiple of the KV head count"),
        ("attention.head_count", 0, "head"),
        ("attention.head_count_kv", 0, "multiple of the KV head count"),
        ("attention.value_length", 32, "one even head size"),
        ("rope.dimension_count", 8, "one even head size"),
        ("attention.sliding_window", 0, "window must be positive"),
        ("attention.sliding_window", 2**31 - 1, "at most 16777216"),
        ("attention.sliding_window", None, "not part of the format"),
        ("attention.sliding_window_pattern", ["yes", "no"], "must be booleans"),
        ("attention.sliding_window_pattern", [2, 0], "must be booleans"),
        ("attention.sliding_window_pattern", None, "sliding_window_pattern is missing"),
        ("rope.freq_base_swa", None, "freq_base_swa"),
        ("rope.freq_base_swa", -1.0, "finite and positive"),
        ("context_length", 0, "context length"),
        ("context_length", 2**31 - 1, "context length"),
        ("attention.scale", math.nan, "finite and positive"),
    ],
)
def test_keys_of_version_1_that_do_not_fit(sanitized, tmp_path, key, value, words):
    model = edited(VERSION_1 / "gemma3-C.gguf", tmp_path / "bad.gguf", keys={f"@.{key}": value})
    assert words in refusal(sanitized, model)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"fv.format_version": 3}, "format version 3"),
        ({"fv.format_version": None}, "token_embd.weight"),
        ({"fv.later": 1}, "not part of the format"),
        ({"fv.code_bits": 256}, "wrong shape"),
        ({"fv.code_bits": None}, "token_embd.weight"),
        ({"fv.embedding_scale": math.nan}, "not finite"),
        ({"fv.ternary_scales": [1.0] * 13}, "14 f32 scales"),
        ({"fv.ternary_input_norm": None}, "ternary_input_norm is missing"),
        ({"fv.ternary_scales": None, "fv.ternary_input_norm": None}, "has type fv_t2"),
        ({"@.block_count": 0}, "layer"),
        ({"@.attention.head_count": 3}, "multiple of the KV head count"),
    ],
)
def test_keys_that_do_not_fit(sanitized, tiny_gguf, tmp_path, keys, words):
    assert words in refusal(sanitized, edited(tiny_gguf("C"), tmp_path / "bad.gguf", keys))


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"end_token_ids": [TOKENS]}, "end_token_ids must be"),
        ({"end_token_ids": 3}, "end_token_ids must be"),
        ({"added_token_ids": [-1], "added_token_flags": [1]}, "added_token_ids must be"),
        ({"added_token_ids": [0], "added_token_flags": [32]}, "added_token_flags must be"),
        ({"added_token_ids": [0, 1], "added_token_flags": [1]}, "one entry for each id"),
    ],
)
def test_tokenizer_keys_that_do_not_fit(sanitized, tiny_gguf, tmp_path, keys, words):
    keys = {f"tokenizer.ggml.{key}": value for key, value in keys.items()}
    assert words in refusal(sanitized, edited(tiny_gguf("C"), tmp_path / "bad.gguf", keys))


@pytest.mark.parametrize(
    ("name", "layout", "words"),
    [
        (UP, None, "is missing"),
        (UP, ((112, 64), FV_T2), "wrong shape"),
        (UP, ((128, 64), F16), "has type f16"),
        (UP, ((128, 64), FV_CODE), "has type fv_code"),
        ("token_embd.codes", ((576, 128), FV_CODE), "wrong shape"),
        ("token_embd.codes", ((640, 128), FV_T2), "has type fv_t2"),
        ("token_embd.prior", ((600,), I16), "wrong shape"),
        ("token_embd.prior", ((640,), F32), "step 1 and offset 0"),
        ("token_embd.input_map", ((64, 128), Q8_0), "has type q8_0"),
        ("output_norm.weight", ((64,), F16), "has type f16"),
        ("blk.1.ffn_up.other", ((1,), F32), "wrong number of tensors"),
    ],
)
def test_tensors_that_do_not_fit(sanitized, tiny_gguf, tmp_path, name, layout, words):
    assert words in refusal(sanitized, edited(tiny_gguf("C"), tmp_path / "bad.gguf", tensors={name: layout}))


@pytest.fixture(scope="module")
def bitnet(tmp_path_factory):
    settings = {"hidden_size": 96, "intermediate_size": 100, "num_attention_heads": 6}
    scaling = {"rope_type": "linear", "factor": 2.0}
    folder = write_pretrained(tmp_path_factory.mktemp("bitnet"), "bitnet", "dividing", rope_scaling=scaling, **settings)
    frozen_vocab.convert(folder, folder / "model.gguf")
    return folder / "model.gguf"


@pytest.mark.parametrize(("batch", "threads"), [(1, 1), (1, 9), (3, 2), (40, 2)])
def test_a_bitnet_runs_clean(sanitized, bitnet, batch, threads):
    ids = random_tokens(40, TOKENS)
    found = llama_logits(bitnet, ids, batch=batch, threads=threads, tools=sanitized)
    assert rms_error(found, transformers_logits(bitnet.parent, ids)) <= LIMITS["C"]


@pytest.mark.parametrize(
    ("keys", "tensors", "words"),
    [
        ({"@.family": "other"}, {}, "does not know the family other"),
        ({"@.family": "llama"}, {}, "wrong number of tensors"),
        ({"@.family": "gemma3"}, {}, "post_attention_norm.weight' not found"),
        ({"@.body": "binary"}, {}, "must be float or ternary"),
        ({"@.body": "float"}, {}, "not part of the format"),
        ({"@.vocabulary": "codes"}, {}, "code_bits is missing"),
        ({"@.ternary_input_norm": None}, {}, "ternary_input_norm is missing"),
        ({"@.arm": "C"}, {}, "not part of the format"),
        ({"@.rope.scaling.factor": 2.0}, {}, "not part of the format"),
        ({}, {"rope_freqs.weight": ((4,), F32)}, "wrong shape"),
        ({}, {"rope_freqs.weight": ((8,), F16)}, "has type f16"),
        ({}, {"rope_freqs.windowed": ((8,), F32)}, "wrong number of tensors"),
        ({}, {"blk.1.ffn_sub_norm.weight": ((96,), F32)}, "wrong shape"),
        ({}, {"output.weight": ((TOKENS, 128), FV_T2)}, "has type fv_t2"),
    ],
)
def test_a_bitnet_of_version_1_that_does_not_fit(sanitized, tmp_path, keys, tensors, words):
    assert words in refusal(sanitized, edited(VERSION_1 / "bitnet.gguf", tmp_path / "bad.gguf", keys, tensors))


@pytest.mark.parametrize("name", [UP, "token_embd.weight"])
def test_our_types_in_an_ordinary_model(sanitized, tiny_gguf, tmp_path, name):
    layout = ((128 if name == UP else TOKENS, 64), FV_T2)
    assert "fv_t2" in refusal(sanitized, edited(tiny_gguf("A"), tmp_path / "bad.gguf", tensors={name: layout}))


def test_a_type_id_between_upstreams_and_ours(sanitized, tiny_gguf, tmp_path):
    data = tiny_gguf("C").read_bytes()
    at = data.index(UP.encode()) + len(UP) + 4 + 2 * 8
    (tmp_path / "bad.gguf").write_bytes(data[:at] + (100).to_bytes(4, "little") + data[at + 4 :])
    assert f"tensor '{UP}' of type 100" in refusal(sanitized, tmp_path / "bad.gguf")


@pytest.mark.parametrize("share", [0.001, 0.1, 0.99])
def test_a_truncated_file(sanitized, tiny_gguf, tmp_path, share):
    data = tiny_gguf("C").read_bytes()
    (tmp_path / "cut.gguf").write_bytes(data[: int(len(data) * share)])
    assert "did not load" in refusal(sanitized, tmp_path / "cut.gguf")
