"""The files beside a tokenizer, combined as transformers combines them."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ..errors import reading
from ..files import read_json, read_text
from ..location import Location
from .added import AddedToken

_CONFIG, _SPECIAL, _ADDED = SETTINGS_FILES = ("tokenizer_config.json", "special_tokens_map.json", "added_tokens.json")
_OLD_EXTRA = "additional_special_tokens"
_ROLES = tuple(f"{role}_token" for role in ("bos", "eos", "unk", "sep", "pad", "cls", "mask"))

LLAMA, GEMMA = "LlamaTokenizer", "GemmaTokenizer"
GENERIC = ("TokenizersBackend", "PreTrainedTokenizer")
BYTE_LEVEL_CLASSES = ("GPT2Tokenizer", "Qwen2Tokenizer")
_CLASS_TOKENS = {
    LLAMA: {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"},
    GEMMA: {f"{role}_token": f"<{role}>" for role in ("bos", "eos", "unk", "pad", "mask")},
    "GPT2Tokenizer": dict.fromkeys(("bos_token", "eos_token", "unk_token"), "<|endoftext|>"),
    "Qwen2Tokenizer": dict.fromkeys(("eos_token", "unk_token", "pad_token"), "<|endoftext|>"),
}


@dataclass(frozen=True)
class TokenizerSettings:
    options: dict[str, Any] = field(default_factory=dict)
    added: dict[int, AddedToken] = field(default_factory=dict)
    templates: dict[str, str] = field(default_factory=dict)
    paths: tuple[Path, ...] = ()

    @property
    def is_bare(self) -> bool:
        return not any(path.name in SETTINGS_FILES for path in self.paths)

    @property
    def tokenizer_class(self) -> str:
        return str(self.options.get("tokenizer_class") or GENERIC[0]).removesuffix("Fast")

    @property
    def lists_every_added_token(self) -> bool:
        return "added_tokens_decoder" in self.options

    def with_defaults(self, defaults: dict[str, Any]) -> "TokenizerSettings":
        return replace(self, options=defaults | self.options)

    def with_class_defaults(self) -> "TokenizerSettings":
        return self.with_defaults(_CLASS_TOKENS.get(self.tokenizer_class, {}))

    def beside_sentencepiece(self) -> "TokenizerSettings":
        """There, the older file's list adds no token of its own."""
        known = {token.content for token in self.added.values()}
        kept = [entry for entry in self.options.get(_OLD_EXTRA) or [] if AddedToken.named(entry).content in known]
        return replace(self, options=self.options | {_OLD_EXTRA: kept})

    def text_of(self, role: str) -> str | None:
        return AddedToken.named(self.options[role]).content if self.options.get(role) else None

    def named_tokens(self) -> list[AddedToken]:
        """Those with a role, in the order in which new ones get their ids."""
        others = [value for key, value in self.options.items() if key.endswith("_token") and key not in _ROLES]
        extra = self.options.get("extra_special_tokens") or self.options.get(_OLD_EXTRA) or []
        entries = [*map(self.options.get, _ROLES), *others, *(extra.values() if isinstance(extra, dict) else extra)]
        return [AddedToken.named(entry) for entry in entries if entry and isinstance(entry, str | dict)]


def read_settings(folder: Location) -> TokenizerSettings:
    paths = {name: (folder / name).fetch() for name in SETTINGS_FILES if (folder / name).is_file()}
    files = {name: read_json(path) for name, path in paths.items()}
    options = files.get(_CONFIG, {})
    options["extra_special_tokens"] = options.get("extra_special_tokens") or options.pop(_OLD_EXTRA, None)
    with reading(folder, "a tokenizer's settings"):
        if "added_tokens_decoder" in options:  # which makes the two older files obsolete
            added = {int(i): AddedToken.listed(entry) for i, entry in options["added_tokens_decoder"].items()}
        else:
            options = options | files.get(_SPECIAL, {})
            special = {token.content for token in TokenizerSettings(options).named_tokens()}
            listed = files.get(_ADDED, {}).items()
            added = {int(i): AddedToken(text, text in special, text not in special) for text, i in listed}
        inline = options.get("chat_template") or {}
        if isinstance(inline, list):
            inline = {entry["name"]: entry["template"] for entry in inline}
    separate = _template_files(folder)
    templates = {name: read_text(path) for name, path in separate.items()}
    templates = templates or (inline if isinstance(inline, dict) else {"default": inline})
    return TokenizerSettings(options, added, templates, (*paths.values(), *separate.values()))


def _template_files(folder: Location) -> dict[str, Path]:
    more = folder / "additional_chat_templates"
    files = {"default": folder / "chat_template.jinja"}
    files |= {name.removesuffix(".jinja"): more / name for name in more.file_names() if name.endswith(".jinja")}
    return {name: file.fetch() for name, file in files.items() if file.is_file()}
