"""Our readers of configs and tokenizer folders, against transformers' on seeded variations of both."""

import json
import random

import numpy as np
import pytest
from frozen_vocab import FrozenVocabError, convert
from frozen_vocab.checkpoint.load import Hints, load_checkpoint
from frozen_vocab.checkpoint.save import save_checkpoint
from frozen_vocab.runtime.probe import Probe
from support.agreement import random_tokens, trained_form_logits
from support.pretrained import SIZES, transformers_logits, write_pretrained
from support.tiny import MIXED_TEXTS, PROSE, TOKENS, byte_level_json, edit_json, sentencepiece_model
from transformers import AutoTokenizer, PreTrainedTokenizerFast

IDS = random_tokens(24, TOKENS)
FULL, SLIDING = "full_attention", "sliding_attention"


def some(choices, chance, rng):
    return {key: rng.choice(values) for key, values in choices.items() if rng.random() < chance}


def rope(rng):
    llama3 = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
    llama3 |= some({"original_max_position_embeddings": [16, 64]}, 0.7, rng)
    kind, options = rng.choice([("default", {}), ("linear", {"factor": 4.0}), ("llama3", llama3)])
    return (
        {rng.choice(["rope_type", "rope_type", "type"]): kind} | options | some({"rope_theta": [50.0, 900.0]}, 0.5, rng)
    )


def config_options(model_type, rng):
    nested = {kind: rope(rng) for kind in (FULL, SLIDING) if rng.random() < 0.8}
    choices = {
        "rope_theta": [100.0, 3000],
        "rope_scaling": [None, rope(rng), rope(rng)],
        "rope_parameters": [None, rope(rng), *[nested] * 2 * ("gemma" in model_type)],
        "rms_norm_eps": [1e-2, 1e-5],
        "max_position_embeddings": [48, 256],
        "original_max_position_embeddings": [32],
    }
    if model_type == "qwen3":  # whose heads have a size of their own
        return some(choices | {"head_dim": [128], "sliding_window": [4], "max_window_layers": [1]}, 0.4, rng)
    if "gemma" not in model_type:
        return some(choices | {"head_dim": [16], "hidden_activation": ["relu"], "pretraining_tp": [1, 2]}, 0.4, rng)
    choices |= {
        "rope_local_base_freq": [30.0],
        "layer_types": [None, [FULL, SLIDING, SLIDING]],
        "sliding_window": [4, 9],
        "sliding_window_pattern": [1, 2, 3],
        "_sliding_window_pattern": [2, 3],
        "hidden_act": ["silu", "gelu_new"],
        "query_pre_attn_scalar": [7, 16],
    }
    return {"head_dim": 16} | some(choices, 0.5, rng)


@pytest.mark.parametrize("model_type", ["gemma3_text", "llama", "bitnet", "qwen3"])
def test_configs(tmp_path, model_type):
    sizes = SIZES | {"num_hidden_layers": 3, "tie_word_embeddings": True}
    write_pretrained(tmp_path, model_type, **sizes, layer_types=[FULL] * 3)
    del sizes["max_position_embeddings"]
    compared = 0
    for seed in range(60):
        options = config_options(model_type, random.Random(seed))
        (tmp_path / "config.json").write_text(json.dumps(sizes | {"model_type": model_type} | options))
        try:
            wanted = transformers_logits(tmp_path, IDS)
        except Exception:  # there is no model to agree with
            continue
        assert np.abs(trained_form_logits(tmp_path, IDS) - wanted).max() < 1e-3, options
        compared += 1
    assert compared >= 40


def test_a_text_config_inherits_no_shape(tmp_path):
    write_pretrained(tmp_path, "gemma3_text")
    wanted, text = transformers_logits(tmp_path, IDS), json.loads((tmp_path / "config.json").read_text())
    del text["rms_norm_eps"]
    (tmp_path / "config.json").write_text(
        json.dumps({"model_type": "gemma3", "text_config": text, "rms_norm_eps": 0.5})
    )
    assert np.abs(trained_form_logits(tmp_path, IDS) - wanted).max() < 1e-3


NEW_TOKENS = ["<turn>", "</turn>", "<t", "zyzzyva", " frob", "[x y]"]
REPLACE = {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}
METASPACE = {"type": "Metaspace", "replacement": "▁", "split": False}
PIPELINES = [
    ({"type": "Sequence", "normalizers": [{"type": "Prepend", "prepend": "▁"}, REPLACE]}, None),
    (REPLACE, None),
    *((None, METASPACE | {"prepend_scheme": scheme}) for scheme in ("first", "always", "never")),
]


def added_token(text, rng):
    chances = {"special": 0.5, "normalized": 0.5, "lstrip": 0.15, "rstrip": 0.15, "single_word": 0}
    return {"content": text} | {option: rng.random() < chance for option, chance in chances.items()}


def write_tokenizer(folder, rng):
    """Returns the texts of its special and added tokens."""
    form = rng.choice(["model", "model", "json", "json", "saved by transformers", "byte-level"])
    new = [added_token(text, rng) for text in rng.sample(NEW_TOKENS, rng.randint(0, 4))]
    classes = ["GPT2Tokenizer"] if form == "byte-level" else ["LlamaTokenizer", "LlamaTokenizerFast", "GemmaTokenizer"]
    classes = classes[:2] if form == "model" else classes
    roles = ["<|endoftext|>"] * 3 if form == "byte-level" else ["<s>", "</s>", "<unk>"]
    settings = dict(zip(["bos_token", "eos_token", "unk_token"], roles, strict=True))
    settings |= {"tokenizer_class": rng.choice([*classes, "PreTrainedTokenizerFast"])}
    settings |= some(dict.fromkeys(["add_bos_token", "add_eos_token", "legacy"], (True, False)), 0.6, rng)
    if form == "byte-level":
        (folder / "tokenizer.json").write_text(byte_level_json(), "utf-8")
    else:
        settings |= some({"add_prefix_space": [True, False, None]}, 0.4, rng)
        symbols = rng.choice([{}, {}, {"user_defined_symbols": "<sep>,▁<q>"}])
        model = sentencepiece_model(add_dummy_prefix=rng.random() < 0.7, **symbols)
        (folder / "tokenizer.model").write_bytes(model)
    if form in ("json", "saved by transformers"):
        saved = PreTrainedTokenizerFast.from_pretrained(folder, legacy=rng.random() < 0.5, add_bos_token=True)
        saved.backend_tokenizer.save(str(folder / "tokenizer.json"))
    if form == "json":
        content = json.loads((folder / "tokenizer.json").read_bytes())
        content["normalizer"], content["pre_tokenizer"] = rng.choice(PIPELINES)
        content["model"]["ignore_merges"] = False
        (folder / "tokenizer.json").write_text(json.dumps(content))

    numbered = dict(enumerate(new, TOKENS))
    home = rng.choice(["settings", "added_tokens.json", *["tokenizer.json"] * 2 * (form != "model")])
    if home == "settings":
        settings["added_tokens_decoder"] = numbered
    elif home == "added_tokens.json":
        (folder / home).write_text(json.dumps({token["content"]: i for i, token in numbered.items()}))
    else:
        own = json.loads((folder / home).read_bytes())["added_tokens"]
        edit_json(folder / home, added_tokens=own + [token | {"id": i} for i, token in numbered.items()])
    extra = some({"additional_special_tokens": [["<extra>"]], "pad_token": ["<padding>", roles[1]]}, 0.3, rng)
    if rng.random() < 0.5:
        (folder / "special_tokens_map.json").write_text(json.dumps(extra | {"eos_token": roles[0]}))
    else:
        settings |= extra
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return [*roles[:2], *(token["content"] for token in new), "<sep>", "<q>", "<extra>"]


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    return write_pretrained(tmp_path_factory.mktemp("weights"), "llama", vocab_size=TOKENS + 16, eos_token_id=None)


@pytest.mark.parametrize("first_seed", range(0, 120, 20))
def test_tokenizer_folders(weights, tmp_path, first_seed):
    refused = []
    for seed in range(first_seed, first_seed + 20):
        (folder := tmp_path / str(seed)).mkdir()
        for name in ("model.safetensors", "config.json"):
            (folder / name).symlink_to(weights / name)
        rng = random.Random(seed)
        parts = [*write_tokenizer(folder, rng), "the", "value", " ", " ", "  ", "\n", ",", "é"]
        texts = [*MIXED_TEXTS, PROSE[70_000:72_000], *("".join(rng.choices(parts, k=6)) for _ in range(60))]
        try:
            convert(folder, folder / "out.gguf")
        except FrozenVocabError as error:
            refused.append(str(error))
            continue
        original = AutoTokenizer.from_pretrained(folder)
        appends_eos = original.encode("a")[-1] == original.eos_token_id
        wanted = [ids[: len(ids) - appends_eos] for ids in original(texts)["input_ids"]]
        with Probe(folder / "out.gguf", context=1) as probe:
            for text, ids in zip(texts, wanted, strict=True):
                assert probe.encode(text, as_prompt=True).tolist() == ids, (seed, text)
            assert probe.ends()[0] == original.eos_token_id, seed

        # What training and `fv extend` save is the same tokenizer again.
        (folder / "saved").mkdir()
        save_checkpoint(load_checkpoint(folder, Hints()), folder / "saved")
        assert AutoTokenizer.from_pretrained(folder / "saved")(texts)["input_ids"] == original(texts)["input_ids"], seed
    assert len(refused) <= 2, refused
