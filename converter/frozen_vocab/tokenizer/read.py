"""Reads a vocabulary from a tokenizer.json, a SentencePiece model or a GGUF, with the settings beside it."""

import contextlib
from dataclasses import replace

from ..errors import FrozenVocabError, reading
from ..files import check_readable, read_json
from ..formats.gguf_file import GgufFile
from ..formats.model_names import find_gguf, names_gguf
from ..formats.types import StrPath
from ..location import Location, locate
from ..progress import log
from .from_json import parse_tokenizer_json
from .from_sentencepiece import read_sentencepiece
from .settings import BYTE_LEVEL_CLASSES, GEMMA, GENERIC, LLAMA, TokenizerSettings, read_settings
from .vocabulary import BYTE_LEVEL, BYTE_TOKENS, SENTENCEPIECE, Match, Vocabulary


def find_tokenizer(folder: Location) -> Location | None:
    return next((folder / n for n in ("tokenizer.json", "tokenizer.model") if (folder / n).is_file()), None)


def locate_tokenizer(source: StrPath) -> Location:
    """A GGUF may be named in any way that a model is."""
    if not names_gguf(source):
        return locate(source)
    with contextlib.suppress(FrozenVocabError):  # a name with a tag is no place
        if find_tokenizer(place := locate(source)):
            return place
    return find_gguf(source)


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
            settings = read_settings(file.parent)
            if path.suffix == ".json":
                vocabulary, settings = parse_tokenizer_json(read_json(path), path, settings)
            else:
                vocabulary, settings = read_sentencepiece(path, settings)
            vocabulary = _with_roles(vocabulary, settings, borrowed)
    if vocabulary.algorithm == SENTENCEPIECE and not BYTE_TOKENS.issubset(vocabulary.tokens):
        raise FrozenVocabError(
            f"{file} has no byte tokens, and llama.cpp fails on any character outside such a vocabulary. "
            "It must be trained with byte_fallback."
        )
    return replace(vocabulary, paths=(path, *vocabulary.paths))


def _with_roles(vocabulary: Vocabulary, settings: TokenizerSettings, borrowed: bool) -> Vocabulary:
    if settings.tokenizer_class not in (*GENERIC, *BYTE_LEVEL_CLASSES, LLAMA, GEMMA):
        log.warning("Reading %s without its class, %s. Run `fv verify`.", vocabulary.source, settings.tokenizer_class)

    def id_of(role: str) -> int | None:
        return vocabulary.tokens.index(text) if (text := settings.text_of(role)) else None

    bos = id_of("bos_token") if vocabulary.bos is None else vocabulary.bos
    return replace(
        vocabulary,
        bos=bos,
        add_bos=vocabulary.add_bos and bos is not None,
        eos_ids=tuple(dict.fromkeys(i for i in (id_of("eos_token"), *vocabulary.eos_ids) if i is not None)),
        eos_ids_are_own=not borrowed,
        pad=id_of("pad_token"),
        chat_templates={} if borrowed else settings.templates,
        paths=settings.paths,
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
        prefix_scheme=scheme if (scheme := keys.get("metaspace.prepend_scheme")) in ("first", "always") else None,
        matching=dict(zip(keys.get("added_token_ids", ()), map(Match, keys.get("added_token_flags", ())), strict=True)),
    )
