"""Turns a Vocabulary back into a `tokenizers` pipeline that splits text as llama.cpp will."""

import json
from typing import Any

from gguf import TokenType
from tokenizers import Tokenizer

from ..errors import FrozenVocabError, reading
from ..files import read_json
from .from_json import PREPEND_SPACE, REPLACE_SPACES
from .splitting import PRE_TOKENIZERS
from .vocabulary import BYTE_LEVEL, SPACE, SPECIAL_TYPES, Vocabulary


def build_tokenizer(vocabulary: Vocabulary) -> Tokenizer:
    """It has exactly the vocabulary's tokens, so added ones past a model's last row are gone."""
    # The ways in which a tokenizer.json can prefix a space differ after an added token; llama.cpp has one way.
    if vocabulary.json_path and not vocabulary.add_space_prefix:
        content: dict[str, Any] = read_json(vocabulary.json_path) | {"truncation": None, "padding": None}
    else:
        content = _rebuilt(vocabulary)
    size = len(vocabulary.tokens)
    model = content["model"]
    model["vocab"] = {token: i for token, i in model["vocab"].items() if i < size}
    added = {entry["id"]: entry for entry in content.get("added_tokens") or [] if entry["id"] < size}
    for i in range(len(model["vocab"]), size):
        added.setdefault(i, _added_token(vocabulary, i))
    content["added_tokens"] = [added[i] for i in sorted(added)]
    with reading(vocabulary.source, "a tokenizer"):
        return Tokenizer.from_str(json.dumps(content))


def _added_token(vocabulary: Vocabulary, token_id: int) -> dict[str, Any]:
    return {
        "id": token_id,
        "content": vocabulary.tokens[token_id],
        "special": vocabulary.types[token_id] != TokenType.USER_DEFINED,
        **dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False),
    }


def _rebuilt(vocabulary: Vocabulary) -> dict[str, Any]:
    content = _byte_level(vocabulary) if vocabulary.algorithm == BYTE_LEVEL else _sentencepiece(vocabulary)
    content["model"] |= {"type": "BPE", "vocab": {token: i for i, token in enumerate(vocabulary.tokens)}}
    matched_whole = (*SPECIAL_TYPES, TokenType.USER_DEFINED)
    added = [_added_token(vocabulary, i) for i, kind in enumerate(vocabulary.types) if kind in matched_whole]
    return content | {"version": "1.0", "added_tokens": added, "post_processor": _template(vocabulary)}


def _byte_level(vocabulary: Vocabulary) -> dict[str, Any]:
    if vocabulary.pre_tokenizer not in PRE_TOKENIZERS:
        raise FrozenVocabError(
            f"The pre-tokenizer {vocabulary.pre_tokenizer} in {vocabulary.source} cannot be rebuilt. "
            "Pass its tokenizer.json as --tokenizer."
        )
    steps = PRE_TOKENIZERS[vocabulary.pre_tokenizer]
    return {
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": steps},
        "decoder": next(step for step in steps if step["type"] == "ByteLevel"),
        "model": {
            "merges": [merge.split(" ") for merge in vocabulary.merges],
            "ignore_merges": vocabulary.pre_tokenizer == "llama-bpe",
        },
    }


def _sentencepiece(vocabulary: Vocabulary) -> dict[str, Any]:
    """SentencePiece joins the pair whose result scores highest, so every way to cut a piece in two is a merge."""
    entries = zip(vocabulary.tokens, vocabulary.scores, vocabulary.types, strict=True)
    scores = {token: score for token, score, kind in entries if kind == TokenType.NORMAL}
    merges = [
        (piece[:cut], piece[cut:])
        for piece in sorted(scores, key=scores.__getitem__, reverse=True)
        for cut in range(len(piece) - 1, 0, -1)
        if piece[:cut] in scores and piece[cut:] in scores
    ]
    prefixed, unknown = vocabulary.add_space_prefix, vocabulary.unknown
    decoders = [{"type": "Replace", "pattern": {"String": SPACE}, "content": " "}, {"type": "ByteFallback"}]
    decoders += [{"type": "Fuse"}, {"type": "Strip", "content": " ", "start": int(prefixed), "stop": 0}]
    return {
        "normalizer": {"type": "Sequence", "normalizers": [PREPEND_SPACE] * prefixed + [REPLACE_SPACES]},
        "decoder": {"type": "Sequence", "decoders": decoders},
        "model": {
            "merges": merges,
            "byte_fallback": True,
            "unk_token": None if unknown is None else vocabulary.tokens[unknown],
        },
    }


def _template(vocabulary: Vocabulary) -> dict[str, Any]:
    before = {vocabulary.tokens[i]: i for i in [vocabulary.bos] if vocabulary.add_bos and i is not None}
    after = {vocabulary.tokens[i]: i for i in vocabulary.eos_ids[:1] if vocabulary.add_eos}

    def around(text: str) -> list[dict[str, Any]]:
        first, last = ([{"SpecialToken": {"id": token, "type_id": 0}} for token in side] for side in (before, after))
        return [*first, {"Sequence": {"id": text, "type_id": 0}}, *last]

    return {
        "type": "TemplateProcessing",
        "single": around("A"),
        "pair": around("A") + around("B"),
        "special_tokens": {
            token: {"id": token, "ids": [i], "tokens": [token]} for token, i in (before | after).items()
        },
    }
