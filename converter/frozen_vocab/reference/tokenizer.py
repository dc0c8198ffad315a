"""A source's token ids: from transformers where it has settings, else from the library that wrote its one file."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import sentencepiece
import tokenizers
import transformers

from ..location import Location
from .source import asking_transformers, json_in, pretrained

_SETTINGS = ("tokenizer_config.json", "special_tokens_map.json", "added_tokens.json")


@dataclass(frozen=True)
class ReferenceTokenizer:
    encode: Callable[[str], list[int]]  # as a prompt
    added: dict[int, str] = field(default_factory=dict)
    special: set[int] = field(default_factory=set)
    eos: int | None = None
    chat: Callable[[list[dict[str, str]]], list[int]] | None = None
    # Where transformers' class for a byte-level tokenizer overrules tokenizer.json, how that file itself splits text.
    encode_as_saved: Callable[[str], list[int]] | None = None


def load_tokenizer(source: Location) -> ReferenceTokenizer | None:
    """None if `source` holds no tokenizer that those libraries read."""
    files = [source] if source.is_file() else [source / "tokenizer.json", source / "tokenizer.model"]
    file = next((file for file in files if file.is_file() and not file.name.endswith(".gguf")), None)
    if file is None:
        return None
    with asking_transformers(str(file)):
        has_settings = any((file.parent / name).is_file() for name in (*_SETTINGS, "chat_template.jinja"))
        if has_settings and file.name in ("tokenizer.json", "tokenizer.model"):
            return _from_transformers(file)
        return _from_tokenizers(file) if file.name.endswith(".json") else _from_sentencepiece(file)


def _from_transformers(file: Location) -> ReferenceTokenizer:
    names_class = json_in(file.parent / _SETTINGS[0]).get("tokenizer_class")
    kind = transformers.AutoTokenizer if names_class else transformers.PreTrainedTokenizerFast
    # The model's config could only add a guess at the class, and may be one that transformers cannot read.
    options = {"config": transformers.PreTrainedConfig(), "trust_remote_code": False} if names_class else {}
    tokenizer = pretrained(kind, file.parent, **options)
    added = tokenizer.added_tokens_decoder
    is_byte_level = isinstance(tokenizer.backend_tokenizer.decoder, tokenizers.decoders.ByteLevel)
    as_saved = pretrained(transformers.PreTrainedTokenizerFast, file.parent) if names_class and is_byte_level else None

    def chat(messages: list[dict[str, str]]) -> Any:
        return tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=False)

    return ReferenceTokenizer(
        encode=tokenizer.encode,
        added={i: token.content for i, token in added.items()},
        special={i for i, token in added.items() if token.special} | set(tokenizer.all_special_ids),
        eos=tokenizer.eos_token_id,
        chat=chat if tokenizer.chat_template else None,
        encode_as_saved=as_saved.encode if as_saved is not None else None,
    )


def _from_tokenizers(file: Location) -> ReferenceTokenizer:
    tokenizer = tokenizers.Tokenizer.from_str(file.fetch().read_text("utf-8-sig"))
    tokenizer.no_padding()
    tokenizer.no_truncation()
    added = tokenizer.get_added_tokens_decoder()
    special = {i for i, token in added.items() if token.special}
    return ReferenceTokenizer(
        lambda text: tokenizer.encode(text).ids, {i: t.content for i, t in added.items()}, special
    )


def _from_sentencepiece(file: Location) -> ReferenceTokenizer:
    """Its control tokens are never found in text, so none is listed as added."""
    model = sentencepiece.SentencePieceProcessor(model_proto=file.fetch().read_bytes())
    return ReferenceTokenizer(
        lambda text: model.encode(text, add_bos=model.bos_id() >= 0),
        special=set(filter(model.is_control, range(len(model)))),
        eos=model.eos_id() if model.eos_id() >= 0 else None,
    )


def declared_ends(folder: Location, config_file: Location) -> set[int]:
    """Where transformers stops generating, leaving aside the defaults of its config classes."""
    config = json_in(config_file)
    for content in (json_in(folder / "generation_config.json"), config, config.get("text_config") or {}):
        if (ends := content.get("eos_token_id")) not in (None, []):
            return set(ends) if isinstance(ends, list) else {ends}
    return set()
