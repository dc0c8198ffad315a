"""Reads a SentencePiece model, with the settings beside it."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from gguf import TokenType

from ..errors import FrozenVocabError, first_line, reading
from ..progress import log
from .added import AddedToken, with_added
from .settings import GEMMA, LLAMA, TokenizerSettings
from .spaces import spaces_of_class
from .vocabulary import SENTENCEPIECE, SPACE, Match, Vocabulary


def read_sentencepiece(path: Path, settings: TokenizerSettings) -> tuple[Vocabulary, TokenizerSettings]:
    """The settings come back with the model's own special tokens as their defaults."""
    model, settings = _read_model(path), settings.beside_sentencepiece()
    trainer = model.trainer_spec
    if trainer.model_type != trainer.BPE or trainer.treat_whitespace_as_suffix:
        raise FrozenVocabError(f"{path} is not a SentencePiece BPE model, so llama.cpp would split text differently.")
    tokens, types = [piece.piece for piece in model.pieces], [piece.type for piece in model.pieces]
    base = Vocabulary(str(path), SENTENCEPIECE, tokens, types, [piece.score for piece in model.pieces])
    if settings.tokenizer_class in (LLAMA, GEMMA):
        settings = settings.with_class_defaults()
        vocabulary = _as_its_class(base, settings)
    else:
        ids = {"bos_token": trainer.bos_id, "eos_token": trainer.eos_id}
        settings = settings.with_defaults({role: tokens[i] for role, i in ids.items() if i >= 0})
        vocabulary = _as_sentencepiece(base, model.normalizer_spec, settings)
    adds = {side: bool(settings.options.get(f"add_{side}_token")) for side in ("bos", "eos")}
    return replace(vocabulary, add_bos=adds["bos"] or settings.is_bare, add_eos=adds["eos"]), settings


def _read_model(path: Path) -> Any:
    try:
        from sentencepiece import sentencepiece_model_pb2
    except Exception as error:  # protobuf's own error for a version that is too old
        raise FrozenVocabError(
            f"The installed sentencepiece and protobuf do not work together ({first_line(error)}). "
            "Run `pip install --upgrade protobuf sentencepiece`."
        ) from error
    with reading(path, "a tokenizer"):
        return sentencepiece_model_pb2.ModelProto.FromString(path.read_bytes())


def _as_its_class(base: Vocabulary, settings: TokenizerSettings) -> Vocabulary:
    """transformers keeps only the pieces, and merges them in the order of their ids."""
    spaces = spaces_of_class(settings)
    entries = enumerate(zip(base.tokens, base.types, strict=True))
    own = [(i, AddedToken(token)) for i, (token, kind) in entries if kind == TokenType.USER_DEFINED]
    base = replace(spaces.applied_to(base), scores=[-float(i) for i in range(len(base.tokens))])
    return with_added(base, [*own, *sorted(settings.added.items())], settings.named_tokens(), spaces.when_normalized)


def _as_sentencepiece(base: Vocabulary, normalizer: Any, settings: TokenizerSettings) -> Vocabulary:
    if normalizer.precompiled_charsmap or normalizer.remove_extra_whitespaces:
        log.warning("%s normalises text (%s) and llama.cpp does not; give it such text.", base.source, normalizer.name)
    tokens, types, scores, prefixed = (
        list(base.tokens),
        list(base.types),
        list(base.scores),
        normalizer.add_dummy_prefix,
    )
    known = set(tokens)
    for i, token in settings.added.items():
        if i < len(tokens) and token.content not in known:  # a placeholder that was given a name
            tokens[i] = token.content
    whole = [i for i, kind in enumerate(types) if kind == TokenType.USER_DEFINED]
    # Stock llama.cpp matches these in the raw text, and runs of spaces it can only merge, longest first.
    for i in whole:
        if tokens[i].strip(SPACE):
            tokens[i] = tokens[i].replace(SPACE, " ")
        else:
            types[i], scores[i] = TokenType.NORMAL, float(len(tokens[i]))
    vocabulary = replace(
        base,
        tokens=tokens,
        types=types,
        scores=scores,
        matching=dict.fromkeys(whole, Match.PIECE),
        add_space_prefix=prefixed,
        prefix_scheme="first" if prefixed and not settings.options.get("legacy", True) else None,
    )
    added = [(i, replace(token, normalized=token.normalized and not prefixed)) for i, token in settings.added.items()]
    return with_added(vocabulary, sorted(added), settings.named_tokens(), Match.PIECE)
