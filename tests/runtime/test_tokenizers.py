"""A converted tokenizer splits text in llama.cpp as the original does."""

import json

import pytest
import sentencepiece
from frozen_vocab.formats.gguf_file import GgufFile
from frozen_vocab.location import locate
from frozen_vocab.runtime.probe import Probe
from frozen_vocab.tokenizer.pipeline import build_tokenizer
from frozen_vocab.tokenizer.read import read_tokenizer
from frozen_vocab.tokenizer.splitting import PRE_TOKENIZERS
from gguf import TokenType
from support import real
from support.commands import fv, run
from support.tiny import (
    MIXED_TEXTS,
    PROSE,
    TOKENS,
    byte_level_json,
    edit_json,
    sentencepiece_model,
    tensors_of,
    write_folder,
)
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers, processors, trainers

TEXTS = [*MIXED_TEXTS, PROSE[70_000:90_000]]


def converted(folder, *flags):
    notes = fv("convert", folder, folder / "out.gguf", *flags).stderr
    keys = GgufFile(folder / "out.gguf").metadata
    return {key.split(".")[-1]: value for key, value in keys.items() if key.startswith("tokenizer.")}, notes


def splits(model, **options):
    with Probe(model, context=1, **options) as probe:
        return [probe.encode(text, as_prompt=True).tolist() for text in TEXTS]


@pytest.mark.parametrize("files", [["tokenizer.model"], ["tokenizer.json"], ["tokenizer.model", "tokenizer.json"]])
@pytest.mark.parametrize("prefix", [False, True])
def test_sentencepiece(tmp_path, files, prefix):
    folder, model = write_folder(tmp_path, "C", tokenizer=None), sentencepiece_model(add_dummy_prefix=prefix)
    (folder / "tokenizer.model").write_bytes(model)
    build_tokenizer(read_tokenizer(locate(folder), borrowed=False)).save(str(folder / "tokenizer.json"))
    for name in {"tokenizer.model", "tokenizer.json"} - set(files):
        (folder / name).unlink()
    keys, _ = converted(folder)
    assert (keys["bos_token_id"], keys["eos_token_id"]) == (1, 2)
    assert keys["token_type"][:4] == [TokenType.UNKNOWN, TokenType.CONTROL, TokenType.CONTROL, TokenType.BYTE]
    original = sentencepiece.SentencePieceProcessor(model_proto=model)
    assert splits(folder / "out.gguf") == original.encode(TEXTS, add_bos=True)


@pytest.mark.parametrize("adds_bos", [False, True])
def test_byte_level(tmp_path, adds_bos):
    folder, original = write_folder(tmp_path, "B"), Tokenizer.from_str(byte_level_json())
    if adds_bos:
        original.post_processor = processors.TemplateProcessing("<|endoftext|> $A", None, [("<|endoftext|>", 0)])
    original.save(str(folder / "tokenizer.json"))
    keys, _ = converted(folder)
    assert (keys["eos_token_id"], keys["token_type"][0]) == (0, TokenType.CONTROL)
    assert splits(folder / "out.gguf") == [encoding.ids for encoding in original.encode_batch(TEXTS)]


@pytest.mark.parametrize("name", PRE_TOKENIZERS)
def test_every_pre_tokenizer(tmp_path, name):
    content = json.loads(byte_level_json())
    content["pre_tokenizer"] = {"type": "Sequence", "pretokenizers": PRE_TOKENIZERS[name]}
    content["model"]["ignore_merges"] = name == "llama-bpe"
    # Merges that only some pre-tokenizers allow.
    for left, right in [("0", "0"), ("00", "00"), ("(", "x"), (":", "Ċ")]:
        if left + right not in content["model"]["vocab"]:
            content["model"]["vocab"][left + right] = len(content["model"]["vocab"])
            content["model"]["merges"].insert(0, [left, right])
    folder = write_folder(tmp_path, "C", tensors_of("C", tokens=TOKENS + 4))
    (folder / "tokenizer.json").write_text(json.dumps(content))
    assert converted(folder)[0]["pre"] == name
    original = Tokenizer.from_str(json.dumps(content))
    assert splits(folder / "out.gguf") == [encoding.ids for encoding in original.encode_batch(TEXTS)]


UPPER, LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
LEAD, REST = r"[^\r\n\p{L}\p{N}]?", r"\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
FALCONS = {
    "fv-falcon-e": [
        pre_tokenizers.Punctuation("contiguous"),
        pre_tokenizers.Split(Regex(f"{LEAD}{UPPER}*{LOWER}+|{LEAD}{UPPER}+{LOWER}*|{REST}"), "isolated"),
        pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        pre_tokenizers.Split(Regex("[0-9]"), "isolated"),
    ],
    "falcon": [
        pre_tokenizers.Punctuation("contiguous"),
        pre_tokenizers.ByteLevel(add_prefix_space=False),
        pre_tokenizers.Digits(individual_digits=True),
    ],
}


@pytest.mark.parametrize("name", FALCONS)
def test_tokenizers_trained_as_the_ternary_falcons_are(tmp_path, name):
    original = Tokenizer(models.BPE())
    original.pre_tokenizer, original.decoder = pre_tokenizers.Sequence(FALCONS[name]), decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=3000, special_tokens=["<|end_of_text|>"], initial_alphabet=alphabet)
    original.train_from_iterator([PROSE, *MIXED_TEXTS * 50], trainer)
    original.save(str(write_folder(tmp_path, "A", tensors_of("A", tokens=3000)) / "tokenizer.json"))
    keys, notes = converted(tmp_path)
    assert (keys["pre"], "will need the build" in notes) == (name, name != "falcon")
    assert splits(tmp_path / "out.gguf") == [encoding.ids for encoding in original.encode_batch(TEXTS)]


def test_added_tokens_past_the_last_row_are_dropped_with_a_note(tmp_path):
    folder, tokenizer = write_folder(tmp_path, "C"), Tokenizer.from_str(byte_level_json())
    tokenizer.add_special_tokens(["<image>"])
    tokenizer.save(str(folder / "tokenizer.json"))
    keys, notes = converted(folder)
    assert len(keys["tokens"]) == TOKENS
    assert "<image>" in notes


def test_spare_rows_get_unused_tokens(tmp_path):
    keys, _ = converted(write_folder(tmp_path, "C", tensors_of("C", tokens=TOKENS + 40)))
    assert keys["token_type"][TOKENS - 1 :] == [TokenType.NORMAL] + [TokenType.UNUSED] * 40


@pytest.mark.parametrize("borrowed", [False, True])
def test_a_borrowed_tokenizer_brings_no_chat_settings(tmp_path, borrowed):
    folder = write_folder(tmp_path / "model", "C", tokenizer=None)
    edit_json(folder / "config.json", eos_token_id=TOKENS - 2)
    home = tmp_path if borrowed else folder
    tokenizer = Tokenizer.from_str(byte_level_json(TOKENS - 2))
    tokenizer.add_special_tokens(["<stop>", "<turn>"])
    tokenizer.save(str(home / "tokenizer.json"))
    (home / "tokenizer_config.json").write_text(json.dumps({"eos_token": "<turn>", "chat_template": "chat"}))
    keys, _ = converted(folder, "--tokenizer", home)
    found = keys["eos_token_id"], keys.get("eot_token_id"), keys.get("chat_template")
    assert found == ((TOKENS - 2, None, None) if borrowed else (TOKENS - 1, TOKENS - 2, "chat"))


@pytest.mark.parametrize("name", ["smollm", "gemma"])
@pytest.mark.slow
def test_real_tokenizers(real_gguf, stock_tools, name):
    original = Tokenizer.from_file(str(getattr(real, name)() / "tokenizer.json"))
    wanted = [encoding.ids for encoding in original.encode_batch(TEXTS)]
    assert splits(real_gguf(name)) == wanted
    assert stock_split(stock_tools, real_gguf(name), "".join(TEXTS)) == original.encode("".join(TEXTS)).ids


def stock_split(tools, model, text):
    return json.loads(run(tools / "llama-tokenize", "-m", model, "--ids", "--no-escape", "-p", text).stdout)
