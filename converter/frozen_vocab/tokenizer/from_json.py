"""Reads a tokenizer.json, accepting only pipelines that llama.cpp reproduces."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn

from gguf import TokenType

from ..errors import FrozenVocabError
from ..formats.limits import MAX_VOCABULARY, check_limit
from ..progress import log
from .added import AddedToken, with_added
from .settings import BYTE_LEVEL_CLASSES, GEMMA, LLAMA, TokenizerSettings
from .spaces import spaces_of_class, spaces_of_steps
from .splitting import Step, pre_tokenizer_name
from .vocabulary import BYTE_LEVEL, BYTE_TOKENS, SENTENCEPIECE, Match, Vocabulary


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


def parse_tokenizer_json(
    content: dict[str, Any], path: Path, settings: TokenizerSettings
) -> tuple[Vocabulary, TokenizerSettings]:
    """The settings come back with their class's defaults, if it is one for this kind of tokenizer."""
    model = content["model"]
    if model.get("type", "BPE") != "BPE" or model.get("continuing_subword_prefix") or model.get("end_of_word_suffix"):
        _refuse(path, "model", {key: value for key, value in model.items() if key not in ("vocab", "merges")})
    is_byte_level = any(step["type"] == "ByteLevel" for step in _steps(content.get("pre_tokenizer")))
    has_class = settings.tokenizer_class in (BYTE_LEVEL_CLASSES if is_byte_level else (LLAMA, GEMMA))
    read = _byte_level if is_byte_level else _sentencepiece
    base, when_normalized = read(content, path, settings if has_class else None)

    own = {entry["id"]: AddedToken.listed(entry) for entry in content.get("added_tokens") or []}
    listed = settings.added if settings.lists_every_added_token else settings.added | own
    numbered = [*({} if has_class else own).items(), *sorted(listed.items())]  # a class starts from none
    settings = settings.with_class_defaults() if has_class else settings
    vocabulary = with_added(base, numbered, settings.named_tokens(), when_normalized)
    before, after = _template(content, path)
    ends: dict[str, Any] = {"bos": next(iter(before), None), "add_bos": bool(before), "add_eos": bool(after)}
    return replace(vocabulary, json_path=path, eos_ids=tuple(after), **ends), settings


def _byte_level(content: dict[str, Any], path: Path, settings: TokenizerSettings | None) -> tuple[Vocabulary, Match]:
    """The file's own way of cutting words stands, which transformers 5 replaces by its class's: see converting.md."""
    normalizers, splitters = _steps(content.get("normalizer")), _steps(content["pre_tokenizer"])
    if normalizers == [{"type": "NFC"}]:
        log.warning("%s normalises text to NFC; give llama.cpp text that is already in that form.", path)
    elif normalizers:
        _refuse(path, "normalizer", normalizers)
    if settings and settings.options.get("add_prefix_space"):
        _refuse(path, "settings", {"add_prefix_space": True})
    tokens, merges = _tokens(content, path), [" ".join(pair) for pair in _merges(content)]
    if not (name := pre_tokenizer_name(splitters, bool(content["model"].get("ignore_merges")), merges)):
        _refuse(path, "pre-tokenizer", splitters)
    types: list[int] = [TokenType.NORMAL] * len(tokens)
    return Vocabulary(str(path), BYTE_LEVEL, tokens, types, merges=merges, pre_tokenizer=name), Match.LATE


def _sentencepiece(content: dict[str, Any], path: Path, settings: TokenizerSettings | None) -> tuple[Vocabulary, Match]:
    model, tokens = content["model"], _tokens(content, path)
    normalizers, splitters = _steps(content.get("normalizer")), _steps(content.get("pre_tokenizer"))
    spaces = spaces_of_class(settings) if settings else spaces_of_steps(normalizers, splitters, tokens)
    if spaces is None:
        _refuse(path, "normalizer and pre-tokenizer", normalizers + splitters)
    if not settings and (not model.get("byte_fallback") or (model.get("ignore_merges") and not spaces.pieces)):
        _refuse(path, "model", {key: model.get(key) for key in ("byte_fallback", "ignore_merges")})
    ranks: dict[str, int] = {}
    for left, right in _merges(content):
        ranks.setdefault(left + right, len(ranks))
    kinds = dict.fromkeys(BYTE_TOKENS, TokenType.BYTE) | {model.get("unk_token"): TokenType.UNKNOWN}
    types: list[int] = [kinds.get(token, TokenType.NORMAL) for token in tokens]
    scores = [-float(ranks.get(token, len(ranks))) for token in tokens]
    return spaces.applied_to(Vocabulary(str(path), SENTENCEPIECE, tokens, types, scores)), spaces.when_normalized


def _merges(content: dict[str, Any]) -> list[list[str]]:
    return [merge.split(" ") if isinstance(merge, str) else merge for merge in content["model"]["merges"]]


def _tokens(content: dict[str, Any], path: Path) -> list[str]:
    vocab = content["model"]["vocab"]
    check_limit(path, "the vocabulary", len(vocab) + len(content.get("added_tokens") or []), MAX_VOCABULARY)
    tokens = {token_id: token for token, token_id in vocab.items()}
    # JSON keeps only the last of two equal keys, which leaves the first one's id empty.
    if (gap := next((i for i in range(len(vocab)) if i not in tokens), None)) is not None:
        raise FrozenVocabError(f"{path} has no token for id {gap}: its vocabulary has a gap or a duplicate token.")
    return [tokens[i] for i in range(len(vocab))]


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
