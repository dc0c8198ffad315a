"""A tokenizer as llama.cpp describes one."""

import collections
import enum
from dataclasses import dataclass, field, replace
from pathlib import Path

from gguf import TokenType

from ..errors import FrozenVocabError, listed
from ..progress import log

SPACE = "\u2581"  # how SentencePiece writes a space
SENTENCEPIECE, BYTE_LEVEL = "llama", "gpt2"  # llama.cpp's names for the two algorithms
BYTE_TOKENS = frozenset(f"<0x{byte:02X}>" for byte in range(256))
NEVER_MERGED = float("-inf")  # as a score

_COMMON_ENDINGS = ("<eos>", "</s>", "<|endoftext|>", "<|end_of_text|>")


class Match(enum.IntFlag):
    """How an added token is found, where that is not simply in the raw text. A GGUF holds these numbers."""

    LATE = 1  # in what the others leave
    PIECE = 2  # later still, once spaces are marked and one is prefixed
    SPACED = 4  # such a piece starts with a space that its text does not show
    LSTRIP = 8
    RSTRIP = 16


@dataclass(frozen=True)
class Vocabulary:
    source: str
    algorithm: str
    tokens: list[str]
    types: list[int]
    scores: list[float] = field(default_factory=list)  # SentencePiece: the higher, the sooner merged
    merges: list[str] = field(default_factory=list)  # byte-level
    pre_tokenizer: str = "default"
    bos: int | None = None
    eos_ids: tuple[int, ...] = ()  # each ends generation; a chat template writes the first
    eos_ids_are_own: bool = False  # not those of a borrowed tokenizer, which may end chat turns
    pad: int | None = None
    add_bos: bool = False
    add_eos: bool = False
    add_space_prefix: bool = False
    prefix_scheme: str | None = None  # Metaspace's; with none, every fragment of text gets a space
    matching: dict[int, Match] = field(default_factory=dict)
    chat_templates: dict[str, str] = field(default_factory=dict)
    json_path: Path | None = None  # the tokenizer.json that it came from, if it did
    paths: tuple[Path, ...] = ()

    @property
    def unknown(self) -> int | None:
        return self.types.index(TokenType.UNKNOWN) if TokenType.UNKNOWN in self.types else None

    def fitted(self, rows: int, model_eos_ids: tuple[int, ...] = ()) -> "Vocabulary":
        """With exactly one token for each of the model's rows, and the model's own ends of sequence."""
        extra, missing = self.tokens[rows:], rows - len(self.tokens)
        if TokenType.NORMAL in self.types[rows:] or missing > max(256, rows // 10):
            raise FrozenVocabError(
                f"{self.source} has {len(self.tokens):,} tokens and the model has {rows:,}, so it belongs to "
                "another model. Pass the right one as --tokenizer."
            )
        if extra:
            log.warning("Dropping added tokens past the model's last row: %s", listed(extra))
        if missing > 0:
            log.info("Padding the vocabulary with %d unused tokens", missing)
        tokens = self.tokens[:rows] + [placeholder(i) for i in range(len(self.tokens), rows)]
        types = self.types[:rows] + [TokenType.UNUSED] * missing
        if len(set(tokens)) < rows:
            repeated = [repr(token) for token, count in collections.Counter(tokens).items() if count > 1]
            raise FrozenVocabError(f"{self.source} has duplicate tokens, which llama.cpp refuses: {listed(repeated)}.")
        if self.add_bos and (self.bos is None or self.bos >= rows):
            raise FrozenVocabError(f"{self.source} starts text with a token that the model has no row for.")

        own = (self.eos_ids if self.eos_ids_are_own else ()) + model_eos_ids
        usual = [tokens.index(token) for token in _COMMON_ENDINGS if token in tokens][:1]
        usual = [i for i in usual if types[i] != TokenType.NORMAL]
        endings = (tuple(i for i in ids if 0 <= i < rows) for ids in (dict.fromkeys(own), usual, self.eos_ids))
        return replace(
            self,
            tokens=tokens,
            types=types,
            scores=self.scores and self.scores[:rows] + [0.0] * missing,
            matching={i: match for i, match in self.matching.items() if i < rows},
            eos_ids=next(filter(None, endings), ()),
            bos=self.bos if self.bos is not None and self.bos < rows else None,
            pad=self.pad if self.pad is not None and self.pad < rows else None,
        )


def placeholder(token_id: int) -> str:
    return f"[PAD{token_id}]"
