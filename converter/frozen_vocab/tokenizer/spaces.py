"""How a SentencePiece-like pipeline marks spaces, and where it puts one of its own."""

import itertools
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace

from .settings import GEMMA, TokenizerSettings
from .splitting import Step
from .vocabulary import SPACE, Match, Vocabulary

REPLACE_SPACES: Step = {"type": "Replace", "pattern": {"String": " "}, "content": SPACE}
PREPEND_SPACE: Step = {"type": "Prepend", "prepend": SPACE}
# With this, Metaspace also prefixes text that starts with a space, as SentencePiece does.
DOUBLE_FIRST_SPACE: Step = {"type": "Replace", "pattern": {"Regex": rf"\A{SPACE}"}, "content": SPACE * 2}


@dataclass(frozen=True)
class Spaces:
    prefixed: bool
    scheme: str | None
    when_normalized: Match  # how an added token is matched if it is normalised
    pieces: tuple[str, ...] = ()  # set apart once the space is in

    def applied_to(self, vocabulary: Vocabulary) -> Vocabulary:
        pieces = set(self.pieces)
        matching = {i: Match.PIECE for i, token in enumerate(vocabulary.tokens) if token in pieces}
        return replace(vocabulary, add_space_prefix=self.prefixed, prefix_scheme=self.scheme, matching=matching)


def spaces_of_class(settings: TokenizerSettings) -> Spaces:
    """transformers' classes for Llama and Gemma build their own pipelines, whatever the files say."""
    if settings.tokenizer_class == GEMMA:
        return Spaces(False, None, Match.PIECE)
    if settings.options.get("add_prefix_space") is False:
        return Spaces(False, None, Match.LATE)
    return Spaces(True, "always" if settings.options.get("legacy") else "first", Match.LATE)


def spaces_of_steps(normalizers: list[Step], splitters: list[Step], tokens: list[str]) -> Spaces | None:
    """None if llama.cpp has no match."""
    pieces = _alternatives(splitters[-1], tokens) if splitters else ()
    splitters = splitters[:-1] if pieces else splitters
    # Gemma's splits at spaces, of which its normalizer has left none.
    if normalizers and all(step["type"] == "Split" and step["pattern"] == {"String": " "} for step in splitters):
        if normalizers == [PREPEND_SPACE, REPLACE_SPACES]:
            return Spaces(True, None, Match.PIECE | Match.SPACED, pieces)
        return Spaces(False, None, Match.PIECE, pieces) if normalizers == [REPLACE_SPACES] else None
    if [(step["type"], step.get("replacement")) for step in splitters] != [("Metaspace", SPACE)]:
        return None
    step = splitters[0]
    if step.get("split", True) and any(SPACE in token[1:] for token in tokens):
        return None
    scheme = "never" if step.get("add_prefix_space") is False else step.get("prepend_scheme", "always")
    if normalizers == [REPLACE_SPACES, DOUBLE_FIRST_SPACE] and scheme == "always":
        return Spaces(True, None, Match.LATE, pieces)
    if normalizers not in ([], [REPLACE_SPACES]):
        return None
    return Spaces(scheme != "never", None if scheme == "never" else scheme, Match.LATE, pieces)


def _alternatives(step: Step, tokens: list[str]) -> tuple[str, ...]:
    """The tokens that a step sets apart, if it is no more than a list of some."""
    pattern = step["pattern"].get("Regex", "") if step["type"] == "Split" and step["behavior"] == "Isolated" else ""
    stems, text, pieces = [""], "", []
    for part in re.findall(r"(?s)\(\?:|\)\??|\||\\.|.", pattern + "|"):
        if part == "(?:":
            stems.append(text)
        elif part not in ("|", ")", ")?"):
            text += part[-1]
        elif part == "|" or len(stems) > 1:
            pieces += [text] * (text != stems[-1]) + stems[-1:] * (part == ")?")
            del stems[len(stems) - (part != "|") :]
            text = stems[-1]
    # transformers writes a plain list.
    is_list = pattern == "|".join(map(re.escape, sorted(pieces, key=len, reverse=True)))
    return tuple(pieces) if set(pieces) <= set(tokens) and (is_list or pattern == pieces_pattern(pieces)) else ()


def pieces_pattern(pieces: Iterable[str]) -> str:
    """It takes the longest, and branches as a trie does, so that many thousands of pieces cost little."""
    branches = []
    for first, group in itertools.groupby(sorted(pieces), key=lambda piece: piece[0]):
        rests = [piece[1:] for piece in group]
        if len(rests) == 1:
            branches.append(re.escape(first + rests[0]))
        else:
            branches.append(f"{re.escape(first)}(?:{pieces_pattern(filter(None, rests))}){'?' * ('' in rests)}")
    return "|".join(branches)
