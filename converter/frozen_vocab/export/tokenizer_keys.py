"""A GGUF's tokenizer, and what of it stock llama.cpp will not follow."""

import re
from collections.abc import Iterator

from gguf import GGUFWriter, TokenType

from ..errors import listed
from ..progress import log
from ..tokenizer.vocabulary import Match, Vocabulary

_END_ROLES = ("eos", "eot", "eom")
# Stock ends generation at a token with one of these texts, whatever the file says of it.
STOCK_ENDINGS = frozenset(
    (
        *(f"<|{name}|>" for name in ("eot_id", "eot", "eom_id", "im_end", "ifm|im_end", "end", "endoftext")),
        *(f"<|{name}|>" for name in ("end_of_text", "return", "call", "calls", "flush")),
        *("<end_of_turn>", "<end_of_utterance>", "</s>", "<eos>", "<turn|>", "<|tool_response>"),
        *("<EOT>", "_<EOT>", "[EOT]", "[EOS]", "[e~[", "<｜end▁of▁sentence｜>"),
    )
)


def add_vocabulary(writer: GGUFWriter, vocabulary: Vocabulary, is_stock: bool) -> None:
    writer.add_tokenizer_model(vocabulary.algorithm)
    writer.add_tokenizer_pre(vocabulary.pre_tokenizer)
    writer.add_token_list(vocabulary.tokens)
    writer.add_token_types([int(kind) for kind in vocabulary.types])
    if vocabulary.scores:
        writer.add_token_scores(vocabulary.scores)
    if vocabulary.merges:
        writer.add_token_merges(vocabulary.merges)
    writer.add_add_bos_token(vocabulary.add_bos)
    writer.add_add_eos_token(False)
    if vocabulary.add_eos:
        log.warning("%s ends every text with EOS, as for training. Prompts will not get one.", vocabulary.source)
    writer.add_add_space_prefix(vocabulary.add_space_prefix)
    if vocabulary.prefix_scheme:
        writer.add_string("tokenizer.ggml.metaspace.prepend_scheme", vocabulary.prefix_scheme)
    writer.add_bool("tokenizer.ggml.clean_spaces", False)
    writer.add_bool("tokenizer.ggml.leftmost_added_tokens", True)
    if matching := dict(sorted(vocabulary.matching.items())):
        writer.add_array("tokenizer.ggml.added_token_ids", list(matching))
        writer.add_array("tokenizer.ggml.added_token_flags", list(map(int, matching.values())))
    _add_templates(writer, vocabulary.chat_templates)
    _add_roles(writer, vocabulary)
    if is_stock and (differences := list(_stock_differences(vocabulary))):
        log.warning("Stock llama.cpp will %s. The build that `fv build` makes will not.", "; and ".join(differences))


def _add_templates(writer: GGUFWriter, templates: dict[str, str]) -> None:
    named = {re.sub("[^A-Za-z0-9]", "_", name): text for name, text in sorted(templates.items())}
    if "default" in named:
        writer.add_chat_template(named.pop("default"))
    for name, text in named.items():
        writer.add_string(f"tokenizer.chat_template.{name}", text)
    writer.add_array("tokenizer.chat_templates", list(named))  # which leaves out an empty one


def _add_roles(writer: GGUFWriter, vocabulary: Vocabulary) -> None:
    # Left out, the first and last token would default to ids that are ordinary text in most vocabularies.
    spare = [i for i, kind in enumerate(vocabulary.types) if kind in (TokenType.CONTROL, TokenType.UNUSED)][:1]
    endings = list(vocabulary.eos_ids) or spare
    ids = {
        "bos": next(iter(endings), None) if vocabulary.bos is None else vocabulary.bos,
        "unknown": vocabulary.unknown,
        "padding": vocabulary.pad,
        **dict(zip(_END_ROLES, endings, strict=False)),
    }
    for role, token_id in ids.items():
        if token_id is not None:
            writer.add_uint32(f"tokenizer.ggml.{role}_token_id", token_id)
    writer.add_array("tokenizer.ggml.end_token_ids", endings)
    if ordinary := [i for i in endings if vocabulary.types[i] in (TokenType.NORMAL, TokenType.BYTE)]:
        names = listed([f"{i} ({vocabulary.tokens[i]!r})" for i in ordinary])
        log.warning("As in transformers, generation will end at the ordinary token %s: see eos_token_id.", names)


def _stock_differences(vocabulary: Vocabulary) -> Iterator[str]:
    def named(ids: list[int]) -> str:
        return listed([repr(vocabulary.tokens[i]) for i in ids])

    if vocabulary.prefix_scheme:
        where = "after a special token, and " * (vocabulary.prefix_scheme == "first")
        yield f"add a space {where}to text that starts with one"
    spaces_matter = Match.PIECE | Match.LSTRIP | Match.RSTRIP
    spaces_matter &= ~Match(0 if vocabulary.add_space_prefix else Match.PIECE)
    if spaced := [i for i, match in vocabulary.matching.items() if match & spaces_matter]:
        yield f"treat the spaces around {named(spaced)} differently"
    guessed = (i for i, token in enumerate(vocabulary.tokens) if token in STOCK_ENDINGS)
    if false := [i for i in guessed if vocabulary.types[i] != TokenType.CONTROL and i not in vocabulary.eos_ids]:
        yield f"stop at the ordinary token {named(false)}"
    if missed := [i for i in vocabulary.eos_ids[len(_END_ROLES) :] if vocabulary.tokens[i] not in STOCK_ENDINGS]:
        yield f"go on past the end token {named(missed)}"
