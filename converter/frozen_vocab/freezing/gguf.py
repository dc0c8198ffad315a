"""Gives any model's GGUF a frozen vocabulary, and measures it."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from gguf import TokenType

from ..building.build import Build
from ..corpus.documents import sample_of_text
from ..errors import FrozenVocabError
from ..formats import residuals
from ..formats.gguf_copy import set_count, write_copy
from ..formats.gguf_file import GgufFile
from ..formats.limits import MAX_VOCABULARY, check_limit
from ..formats.shards import shard_with
from ..formats.types import Array, StrPath
from ..indexing.fit import chunk_pool
from ..indexing.head import Head
from ..indexing.make import CHECKED_POSITIONS, MORE_ROWS, passes_check
from ..outputs import check_output, check_room, replacing
from ..progress import Stages
from ..runtime.report import runtime_report
from ..runtime.sample import Sampler
from .plan import Table, bytes_saved, tables_of
from .report import FreezeReport
from .table import FrozenTable
from .verdict import POSITIONS, judge, plain_type, write_plain

_MARKUP_FREQUENCY = 0.01


@dataclass(frozen=True)
class Settings:
    weight_bits: float
    data: Sequence[Path]
    text_field: str
    tokens: int
    seed: int
    threads: int


def freeze_gguf(shards: Sequence[GgufFile], named: StrPath, settings: Settings, force: bool) -> FreezeReport:
    check_output(output := Path(named), force, [*(shard.path for shard in shards), *settings.data])
    _check_model(shards)
    text = sample_of_text(settings.data, settings.text_field)
    fitting_text, fresh_text = text[: len(text) * 9 // 10], text[len(text) * 9 // 10 :]

    tools, original_size = Build().ensure("fv-sample", "fv-inspect"), sum(shard.size for shard in shards)
    usual = runtime_report(tools, shards[0].path, "off")["index"]
    if not usual["code_bits"]:
        raise FrozenVocabError(f"{shards[0].path} cannot be frozen: {usual['reason']}.")
    tables = _worth_freezing(shards[0].path, tables_of(shards, settings.weight_bits, usual["code_bits"]))
    kind, names = plain_type(tables), [f"{table.name}.weight" for table in tables]
    plain_size = original_size + sum(kind.size((t.tokens, t.width)) - t.stored_size for t in tables)
    check_room(output, max(plain_size, original_size - bytes_saved(tables)))

    sampler, has_head = Sampler(shards[0].path, tools, settings.threads), any(table.is_head for table in tables)
    with replacing(output, force) as temporary, Stages() as stages:
        sampling = stages.begin("Sampling", 50)
        head, states, frequencies = sampler.usage(
            settings.tokens, shards[0].vocabulary_size, settings.seed, fitting_text, sampling
        )
        if has_head and head not in names:
            raise FrozenVocabError(f"{shards[0].path} cannot be frozen: its logits come from {head}.")
        _favour_markup(shards[0], frequencies)

        # The plain file comes first and in the same place, so that the two never need room at once.
        comparing = stages.begin("Comparing", 15)
        write_plain(temporary, shards, names, kind, tools)
        plain = judge(kind.name, temporary, sampler, settings.seed + 1, fresh_text, comparing)

        with chunk_pool(settings.threads) as pool:
            replaced = {
                name: FrozenTable(table, Head(shard_with(shards, name), name, tools), pool).fit(
                    states, frequencies, stages.begin("Fitting", 10 / len(tables))
                )
                for name, table in zip(names, tables, strict=True)
            }
            keys = {residuals.VERSION_KEY: residuals.VERSION, residuals.FEWEST_ROWS_KEY: usual["fewest_rows"]}
            write_copy(temporary, shards, replaced, keys, stages.begin("Writing", 10))
            del replaced, states  # the checks need the room
        if has_head:
            _settle_rows(Sampler(temporary, tools, settings.threads), usual["fewest_rows"], stages)
        frozen = judge("frozen", temporary, sampler, settings.seed + 1, fresh_text, stages.begin("Checking", 10))
    figures = POSITIONS, frozen.mean_kl, frozen.same_top_token, frozen.size, original_size
    code_bits = usual["code_bits"] if has_head else 0
    return FreezeReport(os.fspath(named), code_bits, *figures, settings.weight_bits, frozen.speed, plain)


def _check_model(shards: Sequence[GgufFile]) -> None:
    file = shards[0]
    if residuals.is_frozen(shards) or "code_bits" in file.own_keys:
        raise FrozenVocabError(f"{file.path} has a frozen vocabulary already. Name the model that it was made from.")
    file.value("embedding_length")
    check_limit(file.path, "the vocabulary", file.vocabulary_size, MAX_VOCABULARY)


def _worth_freezing(path: Path, tables: list[Table]) -> list[Table]:
    if not tables:
        raise FrozenVocabError(f"{path} cannot be frozen: it has no table with a row for each token.")
    if any(table.mean_depth < 1 for table in tables):
        least = math.ceil(100 * max(table.least_weight_bits for table in tables)) / 100
        raise FrozenVocabError(f"{path} has rows so short that --weight-bits must be at least {least}.")
    if not bytes_saved(tables):
        raise FrozenVocabError(
            f"{path} would gain nothing: its vocabulary takes {sum(t.stored_size for t in tables) / 1e6:,.1f} MB, and "
            f"would take {sum(t.size for t in tables) / 1e6:,.1f} MB frozen. Lower --weight-bits, or run `fv index`."
        )
    return [table for table in tables if table.gains]


def _favour_markup(file: GgufFile, frequencies: Array) -> None:
    """The tokens that frame a text or a turn are read far more often than a model writes them."""
    template, tokens = str(file.metadata.get("tokenizer.chat_template", "")), file.metadata["tokenizer.ggml.tokens"]
    kinds = zip(tokens, file.metadata.get("tokenizer.ggml.token_type", ()), strict=False)
    special = TokenType.CONTROL, TokenType.USER_DEFINED
    markup = [
        token for token, (text, kind) in enumerate(kinds) if kind in special and text.strip() and text in template
    ]
    markup += [file.metadata.get(f"tokenizer.ggml.{name}_token_id", -1) for name in ("bos", "eos", "eot")]
    frequencies[[token for token in markup if 0 <= token < len(frequencies)]] += _MARKUP_FREQUENCY


def _settle_rows(sampler: Sampler, fewest_rows: int, stages: Stages) -> None:
    """Raises the rows that a token computes until the codes find what the whole head does. At worst, that is all."""
    advance, tokens = stages.begin("Checking", 5), GgufFile(sampler.model).vocabulary_size
    while fewest_rows < tokens and not passes_check(sampler.check(sampler.model, CHECKED_POSITIONS, advance)[0]):
        fewest_rows *= MORE_ROWS
        set_count(sampler.model, residuals.FEWEST_ROWS_KEY, fewest_rows)
