"""Tokens that are matched whole, before any merging."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

from gguf import TokenType

from ..errors import FrozenVocabError, listed
from ..progress import log
from .vocabulary import NEVER_MERGED, SENTENCEPIECE, SPACE, Match, Vocabulary


@dataclass(frozen=True)
class AddedToken:
    content: str
    special: bool = False
    normalized: bool = False
    lstrip: bool = False
    rstrip: bool = False
    single_word: bool = False

    @classmethod
    def listed(cls, entry: Mapping[str, Any]) -> "AddedToken":
        given = {field.name: entry[field.name] for field in fields(cls) if field.name in entry}
        return replace(cls("", normalized=not entry.get("special")), **given)

    @classmethod
    def named(cls, entry: str | Mapping[str, Any]) -> "AddedToken":
        """A token with a role is always special."""
        return cls(entry, True) if isinstance(entry, str) else cls.listed({**entry, "special": True})


def with_added(
    vocabulary: Vocabulary,
    numbered: Iterable[tuple[int, AddedToken]],
    named: Iterable[AddedToken],
    when_normalized: Match,
) -> Vocabulary:
    """As in `tokenizers`, a new token takes the next id, whichever one a file gives it."""
    tokens, types, matching = list(vocabulary.tokens), list(vocabulary.types), dict(vocabulary.matching)
    ids = {token: i for i, token in enumerate(tokens)}
    numbered = list(numbered)
    added = {token.content: token for _, token in numbered}
    for token in named:
        added[token.content] = replace(added.get(token.content, token), special=True)
    for text, token in added.items():
        _check(token, vocabulary.source)
        if ids.setdefault(text, len(tokens)) == len(tokens):
            tokens.append(text)
            types.append(TokenType.USER_DEFINED)
        i = ids[text]
        match = when_normalized * token.normalized | Match.LSTRIP * token.lstrip | Match.RSTRIP * token.rstrip
        matching |= {i: Match(match)} if match else {}
        if types[i] not in (TokenType.UNKNOWN, TokenType.BYTE):
            types[i] = TokenType.CONTROL if token.special else _ordinary_type(vocabulary, text, i)
    if moved := [repr(token.content) for i, token in numbered if ids[token.content] != i]:
        log.warning("%s: as in transformers, %s will not have the id given.", vocabulary.source, listed(moved))
    scores = vocabulary.scores and vocabulary.scores + [NEVER_MERGED] * (len(tokens) - len(vocabulary.scores))
    return replace(vocabulary, tokens=tokens, types=types, scores=scores, matching=matching)


def _ordinary_type(vocabulary: Vocabulary, text: str, token_id: int) -> int:
    # Text has plain spaces, so merging is how it reaches such a piece, and only a normal one is written with them.
    is_piece = vocabulary.algorithm == SENTENCEPIECE and SPACE in text and token_id < len(vocabulary.tokens)
    return TokenType.NORMAL if is_piece else TokenType.USER_DEFINED


def _check(token: AddedToken, source: str) -> None:
    if not token.content or (token.single_word and not token.special):
        raise FrozenVocabError(f"{source}: llama.cpp has no match for its added token {token}.")
    if token.single_word:
        log.warning("llama.cpp will find %s inside words too, which %s does not.", token.content, source)
