"""Gathers and checks everything that a training run is made from."""

import functools
import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from ..checkpoint.load import Hints
from ..checkpoint.model import HEAD, Checkpoint
from ..checkpoint.table import CodeTable, read_table
from ..corpus.held_out import read_held_out
from ..corpus.rows import Rows, hold_out, read_streams
from ..corpus.tokens import encode_document
from ..design.config import BodyConfig, parse_config
from ..design.design import ARMS, Design
from ..errors import FrozenVocabError
from ..files import read_json
from ..formats.limits import MAX_CONTEXT, check_limit
from ..formats.types import Array, StrPath
from ..freezing.frozen import check_donor
from ..location import locate
from ..tokenizer.pipeline import build_tokenizer
from ..tokenizer.read import locate_tokenizer, read_tokenizer
from ..tokenizer.vocabulary import Vocabulary
from .presets import PRESETS, RELATIVE_RATES, default_learning_rate
from .sources import NO_TEACHER, choose_teacher, open_source, stored_table, table_for


@dataclass(frozen=True)
class Plan:
    arm: str
    config: BodyConfig
    vocabulary: Vocabulary
    table: CodeTable | None
    training: Rows
    validation: list[Array]
    counts: Array
    seed: int
    steps: int
    batch_size: int
    learning_rate: float
    data_digest: str
    source: Checkpoint | None  # to start from
    teacher: Checkpoint | None
    bits_to_fit: int | None  # if the codes are yet to be fitted to the source

    @property
    def context(self) -> int:
        """Of a row. The config's is what the model may reach."""
        return self.training.context

    @property
    def has_relative_rates(self) -> bool:
        return _starts_close(self.teacher, self.table, self.bits_to_fit)

    @property
    def design(self) -> Design:
        return ARMS[self.arm]

    @functools.cached_property
    def validation_digest(self) -> str:
        return xxhash.xxh3_128(
            b"".join(xxhash.xxh3_128(ids.astype(np.int32).data).digest() for ids in self.validation)
        ).hexdigest()

    def settings(self) -> dict[str, Any]:
        """All that decides the result. A run resumes only under the same."""
        # Folders hold this text, so the family must come first, and a field that is unset must leave no trace.
        shape = {name: value for name, value in asdict(self.config).items() if value is not None}
        shape = {"family": None} | shape | {"family": self.config.family.name, "context": self.context}
        return {
            **{name: getattr(self, name) for name in ("arm", "seed", "steps", "batch_size", "learning_rate")},
            "shape": repr(shape),
            "vocabulary_size": len(self.vocabulary.tokens),
            "data": self.data_digest,
            "codes": self.table and hashlib.sha256(self.table.packed.tobytes()).hexdigest(),
            **self._source_digests(),
        }

    def _source_digests(self) -> dict[str, str | None]:
        if self.source is None:
            return {}
        init = _digest(self.source)
        if self.teacher is self.source:
            return {"init": init, "teacher": init}
        return {"init": init, "teacher": _digest(self.teacher) if self.teacher else None}


def _digest(checkpoint: Checkpoint) -> str:
    digest = xxhash.xxh3_128(b"" if checkpoint.prior is None else checkpoint.prior.tobytes())
    for chunk in (chunk for tensor in checkpoint.weights.values() for chunk in tensor.raw_chunks()):
        digest.update(np.ascontiguousarray(chunk).data)
    return digest.hexdigest()


def _starts_close(teacher: Checkpoint | None, table: CodeTable | None, bits_to_fit: int | None) -> bool:
    return bool(teacher or bits_to_fit or (table and table.is_fitted))


def make_plan(
    data: Sequence[Path],
    *,
    arm: str | None,
    tokenizer: StrPath | None,
    codes: StrPath | None,
    init: StrPath | None,
    teacher: StrPath | None,
    preset: str,
    config: StrPath | None,
    validation: Sequence[Path],
    text_field: str,
    context: int | None,
    steps: int | None,
    batch_size: int | None,
    learning_rate: float | None,
    seed: int,
    stored: Mapping[str, Any],
) -> Plan:
    """`stored` are the settings of the run to resume. Its codes and its lack of a teacher need not be named again."""
    if preset not in PRESETS or arm not in (*ARMS, None):
        raise FrozenVocabError(f"The preset must be one of {', '.join(PRESETS)}, and the arm one of {', '.join(ARMS)}.")
    chosen = PRESETS[preset]
    source = open_source(init, Hints(None, config, tokenizer), arm, codes) if init else None
    if not (arm := arm or (source.design.arm if source else None)):
        raise FrozenVocabError("Say which arm to train: pass --arm A, B or C.")
    if teacher and not source:
        raise FrozenVocabError("--teacher needs a model to start from. Pass --init too.")
    bits_to_fit = None
    if source:
        body = replace(source.config, tied=ARMS[arm].has_codes or HEAD not in source.weights)
        vocabulary, table = source.read_vocabulary(), table_for(source, arm, codes)
        if ARMS[arm].has_codes and not table and stored.get("codes"):
            table = stored_table(source)
        elif ARMS[arm].has_codes and not table:
            bits_to_fit = check_donor(source, None, init)
    else:
        body = _read_config(config) if config else chosen.config
        vocabulary, table = _new_vocabulary(arm, tokenizer, codes)
    # A config's context is what the model may reach, often far more than anyone trains on.
    context = context or min(body.context, PRESETS["paper"].config.context)
    body = replace(body, context=max(body.context, context), eos_ids=(), quantization=None)  # the arm decides the body
    check_limit("--context", "the context", body.context, MAX_CONTEXT)

    encode = functools.partial(encode_document, tokenizer=build_tokenizer(vocabulary))
    reading = text_field, encode, vocabulary.eos_ids[:1], len(vocabulary.tokens)
    held_out = [ids for _, ids in read_held_out(validation, *reading) if len(ids) > 1]
    if validation and not held_out:
        raise FrozenVocabError("The validation data is empty: there must be at least two tokens to score.")
    streams = read_streams(data, *reading)
    if not validation:
        streams, held_out = hold_out(streams, context)
    training, steps = Rows(streams, context), chosen.steps if steps is None else steps
    counts, digest = training.counts_and_digest(len(vocabulary.tokens))
    if stored and not stored.get("teacher"):
        teacher = teacher or NO_TEACHER
    followed = choose_teacher(teacher, source, vocabulary, arm) if source else None
    if _starts_close(followed, table, bits_to_fit):
        usual_rate = RELATIVE_RATES[arm]
    else:
        usual_rate = default_learning_rate(arm, body.width, max(steps, 1), source.design if source else None)
    return Plan(
        arm=arm,
        config=body,
        vocabulary=vocabulary,
        table=table if ARMS[arm].has_codes else None,
        training=training,
        validation=held_out,
        counts=counts,
        seed=seed,
        steps=steps,
        batch_size=batch_size or chosen.batch_size,
        learning_rate=learning_rate or usual_rate,
        data_digest=digest,
        source=source,
        teacher=followed,
        bits_to_fit=bits_to_fit,
    )


def _read_config(config: StrPath) -> BodyConfig:
    file = source if (source := locate(config)).is_file() else source / "config.json"
    return parse_config(read_json(file.fetch()), file)


def _new_vocabulary(arm: str, tokenizer: StrPath | None, codes: StrPath | None) -> tuple[Vocabulary, CodeTable | None]:
    if not tokenizer:
        raise FrozenVocabError("Pass --tokenizer, or a model to start from as --init.")
    if ARMS[arm].has_codes and not codes:
        raise FrozenVocabError(f"Arm {arm} needs a code table. Make one with `fv codes` and pass it as --codes.")
    # Arm A takes only its vocabulary's size from a table, so that one command line serves every arm.
    table = read_table(locate(codes)) if codes else None
    vocabulary = read_tokenizer(locate_tokenizer(tokenizer), borrowed=True)
    return vocabulary.fitted(len(table.packed) if table else len(vocabulary.tokens)), table
