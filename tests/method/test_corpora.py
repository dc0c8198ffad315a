"""However a corpus is kept, it gives the same tokens, in little memory."""

import gzip
import json
import random
import sys

import numpy as np
import pytest
from frozen_vocab import FrozenVocabError
from frozen_vocab.corpus import tokens
from frozen_vocab.corpus.rows import read_streams
from frozen_vocab.location import locate
from frozen_vocab.tokenizer.pipeline import build_tokenizer
from frozen_vocab.tokenizer.read import read_tokenizer
from support.commands import peak_megabytes
from support.tiny import MIXED_TEXTS, PROSE, TOKENS, byte_level_json, sentencepiece_model
from tokenizers import Tokenizer

TOKENIZER = Tokenizer.from_str(byte_level_json())
DOCUMENTS = [PROSE[:700], '{"not": "markup"}\n', MIXED_TEXTS[4], "a\u2028b"]


def stream(path, field="text"):
    (ids,) = read_streams([path], field, lambda parts: tokens.encode_document(parts, TOKENIZER), [0], TOKENS)
    return ids.tolist()


def save(folder, form, field):
    records = [{"id": n, field: text} for n, text in enumerate([DOCUMENTS[0], None, " ", *DOCUMENTS[1:]])]
    lines = "\ufeff" + "\r\n\r\n".join(json.dumps(record, ensure_ascii=False) for record in records)
    if form == "jsonl":
        (folder / "a.jsonl").write_bytes(lines.encode())
    elif form == "jsonl.gz":
        (folder / "a.jsonl.gz").write_bytes(gzip.compress(lines.encode()))
    else:
        import datasets

        table = datasets.Dataset.from_list(records)
        if form == "parquet":
            table.to_parquet(folder / "a.parquet")
        else:
            splits = datasets.DatasetDict({"test": table.select([0]), "train": table})
            (table if form == "dataset" else splits).save_to_disk(folder)
    (folder / "README.md").write_text("A data card.")


@pytest.mark.parametrize("form", ["jsonl", "jsonl.gz", "parquet", "dataset", "splits"])
def test_records(tmp_path, form):
    save(tmp_path, form, "body")
    assert stream(tmp_path, "body") == [i for text in DOCUMENTS for i in (*TOKENIZER.encode(text).ids, 0)]
    with pytest.raises(FrozenVocabError, match=r"no field text, only id, body\. Pass --text-field"):
        stream(tmp_path)
    with pytest.raises(FrozenVocabError, match="id is not text"):
        stream(tmp_path, "id")


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("a.jsonl", b'{"text": "a"}\n{"text": "b', "line 2"),
        ("a.jsonl", b'["text"]', "line 1"),
        ("a.jsonl", '{"text": "é"}'.encode("latin-1"), "UTF-8"),
        ("a.jsonl.gz", gzip.compress(b'{"text": "a"}\n' * 999)[:-20], "cut short"),
        ("a.parquet", b"PAR1", "cut short"),
    ],
    ids=range(5),
)
def test_broken_files(tmp_path, name, content, words):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(FrozenVocabError, match=words):
        stream(tmp_path / name)


@pytest.mark.parametrize("kind", ["byte-level", "prefixing"])
def test_a_long_text_gets_the_tokens_of_the_whole(tmp_path, monkeypatch, kind):
    (tmp_path / "tokenizer.model").write_bytes(sentencepiece_model(add_dummy_prefix=True))
    tokenizer = TOKENIZER if kind == "byte-level" else build_tokenizer(read_tokenizer(locate(tmp_path), True))
    monkeypatch.setattr(tokens, "_CHARACTERS_AT_A_TIME", 700)
    monkeypatch.setattr(tokens, "_OVERLAP", 200)
    for seed in range(10):
        rng = random.Random(seed)
        parts = [*MIXED_TEXTS, "</s>", "<|endoftext|>", ".\n", *(PROSE[at : at + 300] for at in range(0, 9000, 500))]
        document = rng.choices(parts, k=100)
        found = np.concatenate(list(tokens.encode_document(document, tokenizer))).tolist()
        assert found == tokenizer.encode("".join(document), add_special_tokens=False).ids, seed


@pytest.mark.parametrize("text", ["a" * 5000, " " * 5000, "水" * 5000, "👍🏽" * 3000])
def test_a_text_that_is_one_word_loses_nothing(monkeypatch, text):
    monkeypatch.setattr(tokens, "_CHARACTERS_AT_A_TIME", 701)
    monkeypatch.setattr(tokens, "_OVERLAP", 200)
    assert TOKENIZER.decode(np.concatenate(list(tokens.encode_document([text], TOKENIZER))).tolist()) == text


@pytest.mark.slow
def test_memory_does_not_follow_the_text(tmp_path):
    """Every line ends in punctuation, and there are more ids than are ever held."""
    (tmp_path / "a.txt").write_text("Zq, zq; 19 zq.\n" * 400_000)
    (tmp_path / "tokenizer.json").write_text(byte_level_json(), "utf-8")
    script = (
        "import pathlib, sys, tokenizers; from frozen_vocab.corpus.tokens import *; folder = pathlib.Path(sys.argv[1]);"
        "tokenizer = tokenizers.Tokenizer.from_file(str(folder / 'tokenizer.json'));"
        "ids = gathered(encode_file(folder / 'a.txt', '', lambda parts: encode_document(parts, tokenizer), [0]));"
        "assert isinstance(ids, np.memmap) and tokenizer.decode(ids[-200:].tolist()).endswith('19 zq.\\n' )"
    )
    assert peak_megabytes(sys.executable, "-c", script, tmp_path) < 200
