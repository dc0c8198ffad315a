"""Reads a tokenizer.json, accepting only pipelines that llama.cpp reproduces."""

import json
from pathlib import Path
from typing import Any, NoReturn

from gguf import TokenType

from ..errors import FrozenVocabError
from ..formats.limits import MAX_VOCABULARY, check_limit
from ..progress import log
from .splitting import Step, pre_tokenizer_name
from .vocabulary import BYTE_LEVEL, BYTE_TOKENS, SENTENCEPIECE, SPACE, Vocabulary, placeholder

REPLACE_SPACES: Step = {"type": "Replace", "pattern": {"String": " "}, "content": SPACE}
PREPEND_SPACE: Step = {"type": "Prepend", "prepend": SPACE}


def _steps(step: Step | None) -> list[Step]:
    if step is None:
        return []
    if step["type"] != "Sequence":
        return [step]
    members = step.get("normalizers") or step.get("pretokenizers") or step.get("processors") or []
    return [inner for member in members for inner in _steps(member)]


def _refuse(path: Path, part: str, value: object) -> NoReturn:
    raise FrozenVocabError(
        f"{path}: llama.cpp has no match for its {part} ({json.dumps(value)[:200]}), and would split text "
        "differently. See docs/converting.md for the tokenizers that convert."
    )


def parse_tokenizer_json(content: dict[str, Any], path: Path) -> Vocabulary:
    model = content["model"]
    if model.get("type", "BPE") != "BPE" or model.get("continuing_subword_prefix") or model.get("end_of_word_suffix"):
        _refuse(path, "model", {key: value for key, value in model.items() if key not in ("vocab", "merges")})
    normalizers, splitters = _steps(content.get("normalizer")), _steps(content.get("pre_tokenizer"))
    byte_level = any(step["type"] == "ByteLevel" for step in splitters)
    tokens, types = _tokens(content, path)
    pairs = (merge.split(" ") if isinstance(merge, str) else merge for merge in model["merges"])
    before, after = _template(content, path)
    shared: dict[str, Any] = {
        "source": str(path),
        "tokens": tokens,
        "types": types,
        "json_path": path,
        "bos": before[0] if before else None,
        "add_bos": bool(before),
        "eos_ids": tuple(after),
        "add_eos": bool(after),
    }
    if byte_level:
        if normalizers == [{"type": "NFC"}]:
            log.warning("%s normalises text to NFC; give llama.cpp text that is already in that form.", path)
        elif normalizers:
            _refuse(path, "normalizer", normalizers)
        merges = [" ".join(pair) for pair in pairs]
        if not (name := pre_tokenizer_name(splitters, bool(model.get("ignore_merges")), merges)):
            _refuse(path, "pre-tokenizer", splitters)
        return Vocabulary(algorithm=BYTE_LEVEL, merges=merges, pre_tokenizer=name, **shared)

    add_space_prefix = _adds_space_prefix(normalizers, splitters, tokens, path)
    if not model.get("byte_fallback") or model.get("ignore_merges"):
        _refuse(path, "model", {key: model.get(key) for key in ("byte_fallback", "ignore_merges")})
    ranks: dict[str, int] = {}
    for left, right in pairs:
        ranks.setdefault(left + right, len(ranks))
    for i, token in enumerate(tokens):
        if token in BYTE_TOKENS:
            types[i] = TokenType.BYTE
        elif token == model.get("unk_token"):
            types[i] = TokenType.UNKNOWN
        elif types[i] == TokenType.USER_DEFINED and SPACE in token and token in ranks:
            types[i] = TokenType.NORMAL  # text has plain spaces, so it is only ever reached by merging
    scores = [-float(ranks.get(token, len(ranks))) for token in tokens]
    return Vocabulary(algorithm=SENTENCEPIECE, scores=scores, add_space_prefix=add_space_prefix, **shared)


def _tokens(content: dict[str, Any], path: Path) -> tuple[list[str], list[int]]:
    vocab, added = content["model"]["vocab"], content.get("added_tokens") or []
    count = 1 + max([*vocab.values(), *(entry["id"] for entry in added)])
    check_limit(path, "the vocabulary", count, MAX_VOCABULARY)
    tokens = [""] * count
    types: list[int] = [TokenType.UNUSED] * count

    def place(token: str, token_id: int, kind: int) -> None:
        if token_id < 0 or tokens[token_id] not in ("", token):
            raise FrozenVocabError(f"{path} gives the id {token_id} to both {tokens[token_id]!r} and {token!r}.")
        tokens[token_id], types[token_id] = token, kind

    for token, token_id in vocab.items():
        place(token, token_id, TokenType.NORMAL)
    for entry in added:
        if any(entry.get(option) for option in ("lstrip", "rstrip", "single_word")):
            if not entry.get("special"):
                _refuse(path, "added token", entry)
            log.warning("llama.cpp will not strip the spaces around %s as %s does.", entry["content"], path)
        place(entry["content"], entry["id"], TokenType.CONTROL if entry.get("special") else TokenType.USER_DEFINED)
    # JSON keeps only the last of two equal keys, which leaves the first one's id empty.
    gap = next((i for i in range(max(vocab.values())) if not tokens[i]), None)
    if gap is not None:
        raise FrozenVocabError(f"{path} has no token for id {gap}: its vocabulary has a gap or a duplicate token.")
    return [token or placeholder(i) for i, token in enumerate(tokens)], types


def _template(content: dict[str, Any], path: Path) -> tuple[list[int], list[int]]:
    """The ids put before and after a text."""
    sides: tuple[list[int], list[int]] = ([], [])
    for step in _steps(content.get("post_processor")):
        if step["type"] == "TemplateProcessing":
            side = sides[0]
            for item in step["single"]:
                if "Sequence" in item:
                    side = sides[1]
                else:
                    side += step["special_tokens"][item["SpecialToken"]["id"]]["ids"]
        if step["type"] not in ("TemplateProcessing", "ByteLevel") or max(map(len, sides)) > 1:
            _refuse(path, "post-processor", step)
    return sides


def _adds_space_prefix(normalizers: list[Step], splitters: list[Step], tokens: list[str], path: Path) -> bool:
    if normalizers not in ([], [REPLACE_SPACES], [PREPEND_SPACE, REPLACE_SPACES]):
        _refuse(path, "normalizer", normalizers)
    # Gemma's splits at spaces, of which its normalizer has left none.
    if normalizers and all(step["type"] == "Split" and step["pattern"] == {"String": " "} for step in splitters):
        return PREPEND_SPACE in normalizers
    if not normalizers and [(step["type"], step.get("replacement")) for step in splitters] == [("Metaspace", SPACE)]:
        step = splitters[0]
        if not step.get("split", True) or not any(SPACE in token[1:] for token in tokens):
            prefix = step.get("prepend_scheme") != "never" and step.get("add_prefix_space") is not False
            if prefix:
                log.warning("llama.cpp also prefixes a space to text that starts with one, which %s does not.", path)
            return prefix
    _refuse(path, "pre-tokenizer", splitters)
