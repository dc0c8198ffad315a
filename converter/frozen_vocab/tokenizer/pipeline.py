"""Turns a Vocabulary back into a `tokenizers` pipeline that splits text as llama.cpp will."""

import json
from typing import Any

from gguf import TokenType
from tokenizers import Tokenizer

from ..errors import FrozenVocabError, reading
from ..files import read_json
from .spaces import DOUBLE_FIRST_SPACE, PREPEND_SPACE, REPLACE_SPACES, pieces_pattern
from .splitting import PRE_TOKENIZERS, Step
from .vocabulary import BYTE_LEVEL, SPACE, Match, Vocabulary


def build_tokenizer(vocabulary: Vocabulary) -> Tokenizer:
    """It has exactly the vocabulary's tokens, so added ones past a model's last row are gone."""
    saved = read_json(vocabulary.json_path) if vocabulary.json_path else None
    if vocabulary.algorithm == BYTE_LEVEL:
        content = saved or _byte_level(vocabulary)
    else:
        content = _sentencepiece(vocabulary, saved["model"]["merges"] if saved else _merges(vocabulary))
    pieces = _pieces(vocabulary)
    texts = [pieces.get(i, token) for i, token in enumerate(vocabulary.tokens)]
    is_added = [
        i not in pieces and (kind not in (TokenType.NORMAL, TokenType.BYTE) or i in vocabulary.matching)
        for i, kind in enumerate(vocabulary.types)
    ]
    count = len(saved["model"]["vocab"]) if saved and not pieces else len(texts)
    content["model"] |= {"type": "BPE", "vocab": {text: i for i, text in enumerate(texts[:count])}}
    content |= {"version": "1.0", "truncation": None, "padding": None, "post_processor": _template(vocabulary)}
    content["added_tokens"] = [_added_token(vocabulary, i) for i, added in enumerate(is_added) if added]
    with reading(vocabulary.source, "a tokenizer"):
        return Tokenizer.from_str(json.dumps(content))


def _pieces(vocabulary: Vocabulary) -> dict[int, str]:
    """Tokens that are found after the prefixed space and do not take it, which no added token can be."""
    found = (i for i, match in vocabulary.matching.items() if match == Match.PIECE and vocabulary.add_space_prefix)
    return {i: vocabulary.tokens[i].replace(" ", SPACE) for i in found}


def _added_token(vocabulary: Vocabulary, token_id: int) -> dict[str, Any]:
    match = vocabulary.matching.get(token_id, Match(0))
    return {
        "id": token_id,
        "content": vocabulary.tokens[token_id],
        "special": vocabulary.types[token_id] not in (TokenType.USER_DEFINED, TokenType.NORMAL),
        "normalized": bool(match & (Match.LATE | Match.PIECE)),
        "lstrip": Match.LSTRIP in match,
        "rstrip": Match.RSTRIP in match,
        "single_word": False,
    }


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


def _merges(vocabulary: Vocabulary) -> list[tuple[str, str]]:
    """SentencePiece joins the pair whose result scores highest, so every way to cut a piece in two is a merge."""
    entries = zip(vocabulary.tokens, vocabulary.scores, vocabulary.types, strict=True)
    scores = {token: score for token, score, kind in entries if kind == TokenType.NORMAL}
    return [
        (piece[:cut], piece[cut:])
        for piece in sorted(scores, key=scores.__getitem__, reverse=True)
        for cut in range(len(piece) - 1, 0, -1)
        if piece[:cut] in scores and piece[cut:] in scores
    ]


def _space_steps(vocabulary: Vocabulary) -> tuple[list[Step], list[Step]]:
    """Normalizers and pre-tokenizers. A normalised added token is matched between the two."""
    scheme, prefixed = vocabulary.prefix_scheme, vocabulary.add_space_prefix
    if not scheme and not any(Match.LATE in match for match in vocabulary.matching.values()):
        return [PREPEND_SPACE] * prefixed + [REPLACE_SPACES], []
    metaspace: Step = {"type": "Metaspace", "replacement": SPACE, "split": False}
    metaspace["prepend_scheme"] = scheme or ("always" if prefixed else "never")
    return [REPLACE_SPACES, DOUBLE_FIRST_SPACE] if prefixed and not scheme else [], [metaspace]


def _sentencepiece(vocabulary: Vocabulary, merges: list[Any]) -> dict[str, Any]:
    normalizers, splitters = _space_steps(vocabulary)
    if pieces := tuple(_pieces(vocabulary).values()):
        pattern = {"Regex": pieces_pattern(pieces)}
        splitters.append({"type": "Split", "pattern": pattern, "behavior": "Isolated", "invert": False})
    prefixed, unknown = vocabulary.add_space_prefix, vocabulary.unknown
    decoders = [{"type": "Replace", "pattern": {"String": SPACE}, "content": " "}, {"type": "ByteFallback"}]
    decoders += [{"type": "Fuse"}, {"type": "Strip", "content": " ", "start": int(prefixed), "stop": 0}]
    return {
        "normalizer": {"type": "Sequence", "normalizers": normalizers},
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": splitters},
        "decoder": {"type": "Sequence", "decoders": decoders},
        "model": {
            "merges": merges,
            "byte_fallback": True,
            "ignore_merges": bool(pieces),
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
