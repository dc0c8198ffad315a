"""Reads a vocabulary from a tokenizer.json, a SentencePiece model or a GGUF, with the settings beside it."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from gguf import TokenType

from ..errors import FrozenVocabError, reading
from ..files import check_readable, read_json, read_text
from ..formats.gguf_file import GgufFile
from ..location import Location
from ..progress import log
from .from_json import parse_tokenizer_json
from .vocabulary import BYTE_LEVEL, BYTE_TOKENS, SENTENCEPIECE, SPACE, Vocabulary


def find_tokenizer(folder: Location) -> Location | None:
    return next((folder / n for n in ("tokenizer.json", "tokenizer.model") if (folder / n).is_file()), None)


def read_tokenizer(source: Location, borrowed: bool) -> Vocabulary:
    """A borrowed tokenizer may be an instruction model's, so its chat template is left behind."""
    file = source if source.is_file() else find_tokenizer(source)
    if file is None:
        raise FrozenVocabError(f"{source} holds no tokenizer.json or tokenizer.model. Pass another --tokenizer.")
    path = file.fetch()
    check_readable(path)
    with reading(file, "a tokenizer"):
        if path.suffix == ".gguf":
            vocabulary = _from_gguf(GgufFile(path))
        else:
            is_json = path.suffix == ".json"
            vocabulary = parse_tokenizer_json(read_json(path), path) if is_json else _from_sentencepiece(path)
            vocabulary = _with_settings(vocabulary, file.parent, borrowed)
    if vocabulary.algorithm == SENTENCEPIECE and not BYTE_TOKENS.issubset(vocabulary.tokens):
        raise FrozenVocabError(
            f"{file} has no byte tokens, and llama.cpp fails on any character outside such a vocabulary. "
            "It must be trained with byte_fallback."
        )
    return replace(vocabulary, paths=(path, *vocabulary.paths))


def _with_settings(vocabulary: Vocabulary, folder: Location, borrowed: bool) -> Vocabulary:
    files = [folder / name for name in ("special_tokens_map.json", "tokenizer_config.json", "generation_config.json")]
    found = {file.name: file.fetch() for file in files[: 2 if borrowed else 3] if file.is_file()}
    settings: dict[str, Any] = {}
    for path in found.values():
        settings |= {key: value for key, value in read_json(path).items() if value is not None}

    def id_of(key: str) -> int | None:
        entry = settings.get(key)
        token = entry.get("content") if isinstance(entry, dict) else entry
        return vocabulary.tokens.index(token) if token and token in vocabulary.tokens else None

    bos = vocabulary.bos if vocabulary.bos is not None else id_of("bos_token")
    add_bos, types = vocabulary.add_bos, list(vocabulary.types)
    if not vocabulary.json_path:  # a tokenizer.json says all this itself
        add_bos = bos is not None and bool(settings.get("add_bos_token", True))
        for token_id, entry in settings.get("added_tokens_decoder", {}).items():
            if entry.get("special") and int(token_id) < len(types) and types[int(token_id)] != TokenType.UNKNOWN:
                types[int(token_id)] = TokenType.CONTROL
    generation = settings.get("eos_token_id", [])
    endings = [*vocabulary.eos_ids, id_of("eos_token"), *(generation if isinstance(generation, list) else [generation])]
    return replace(
        vocabulary,
        types=types,
        bos=bos,
        add_bos=add_bos,
        eos_ids=tuple(dict.fromkeys(i for i in endings if i is not None)),
        eos_ids_are_own=not borrowed,
        pad=id_of("pad_token"),
        chat_template=None if borrowed else _chat_template(settings, folder),
        paths=tuple(found.values()),
    )


def _chat_template(settings: dict[str, Any], folder: Location) -> str | None:
    if (folder / "chat_template.jinja").is_file():
        return read_text((folder / "chat_template.jinja").fetch())
    template = settings.get("chat_template")
    if isinstance(template, list):
        return next((entry["template"] for entry in template if entry["name"] == "default"), None)
    return template


def _from_sentencepiece(path: Path) -> Vocabulary:
    from sentencepiece import sentencepiece_model_pb2

    model = sentencepiece_model_pb2.ModelProto.FromString(path.read_bytes())
    trainer, normalizer = model.trainer_spec, model.normalizer_spec
    if trainer.model_type != trainer.BPE or trainer.treat_whitespace_as_suffix:
        raise FrozenVocabError(f"{path} is not a SentencePiece BPE model, so llama.cpp would split text differently.")
    if normalizer.precompiled_charsmap or normalizer.remove_extra_whitespaces:
        log.warning("%s normalises text (%s) and llama.cpp does not; give it normalised text.", path, normalizer.name)
    tokens, types, scores = [], [], []
    for piece in model.pieces:
        text, kind, score = piece.piece, piece.type, piece.score
        if kind == TokenType.USER_DEFINED and not text.strip(SPACE):
            kind, score = TokenType.NORMAL, len(text)  # runs of spaces merge before anything else, longest first
        elif kind == TokenType.USER_DEFINED:
            text = text.replace(SPACE, " ")
        tokens.append(text)
        types.append(kind)
        scores.append(float(score))
    return Vocabulary(
        source=str(path),
        algorithm=SENTENCEPIECE,
        tokens=tokens,
        types=types,
        scores=scores,
        bos=trainer.bos_id if trainer.bos_id >= 0 else None,
        eos_ids=(trainer.eos_id,) if trainer.eos_id >= 0 else (),
        add_space_prefix=normalizer.add_dummy_prefix,
    )


def _from_gguf(file: GgufFile) -> Vocabulary:
    keys = {key.removeprefix("tokenizer.ggml."): value for key, value in file.metadata.items()}
    if keys.get("model") not in (SENTENCEPIECE, BYTE_LEVEL):
        raise FrozenVocabError(f"{file.path} has no SentencePiece or byte-level BPE tokenizer.")
    sentencepiece = keys["model"] == SENTENCEPIECE
    return Vocabulary(
        source=str(file.path),
        algorithm=keys["model"],
        tokens=keys["tokens"],
        types=keys["token_type"],
        scores=keys["scores"] if sentencepiece else [],
        merges=keys.get("merges", []),
        pre_tokenizer=keys.get("pre", "default"),
        bos=keys.get("bos_token_id"),
        eos_ids=(keys["eos_token_id"],) if "eos_token_id" in keys else (),
        pad=keys.get("padding_token_id"),
        add_bos=keys.get("add_bos_token", sentencepiece or keys.get("pre") == "llama-bpe"),
        add_eos=keys.get("add_eos_token", False),
        add_space_prefix=keys.get("add_space_prefix", sentencepiece),
    )
