"""Gathers and checks everything that a training run is made from."""

import contextlib
import functools
import hashlib
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from ..checkpoint.load import Hints, load_checkpoint
from ..checkpoint.model import EMBEDDING, HEAD, Checkpoint
from ..checkpoint.table import CodeTable, read_table
from ..codes.derive import derive_table
from ..corpus.held_out import read_held_out
from ..corpus.tokens import encode_document
from ..design.config import BodyConfig, parse_config
from ..design.design import ARMS, Design
from ..design.paper import PAPER_BITS
from ..errors import FrozenVocabError
from ..files import read_json
from ..formats.limits import MAX_CONTEXT, check_limit
from ..formats.types import Array, StrPath
from ..location import locate
from ..progress import log
from ..tokenizer.pipeline import build_tokenizer
from ..tokenizer.read import locate_tokenizer, read_tokenizer
from ..tokenizer.vocabulary import Vocabulary
from .presets import PRESETS, default_learning_rate
from .rows import Rows, hold_out, read_streams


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

    @property
    def design(self) -> Design:
        return ARMS[self.arm]

    @functools.cached_property
    def validation_digest(self) -> str:
        return xxhash.xxh3_128(
            b"".join(xxhash.xxh3_128(ids.astype(np.int32).data).digest() for ids in self.validation)
        ).hexdigest()

    @functools.cached_property
    def source_digest(self) -> str | None:
        if self.source is None:
            return None
        digest = xxhash.xxh3_128(b"" if self.source.prior is None else self.source.prior.tobytes())
        for chunk in (chunk for tensor in self.source.weights.values() for chunk in tensor.raw_chunks()):
            digest.update(np.ascontiguousarray(chunk).data)
        return digest.hexdigest()

    def settings(self) -> dict[str, Any]:
        """All that decides the result. A run resumes only under the same."""
        # Folders hold this text, so a field that is unset must leave no trace in it.
        shape = {name: value for name, value in asdict(self.config).items() if value is not None}
        return {
            **{name: getattr(self, name) for name in ("arm", "seed", "steps", "batch_size", "learning_rate")},
            "shape": repr(shape | {"family": self.config.family.name}),
            "vocabulary_size": len(self.vocabulary.tokens),
            "data": self.data_digest,
            "codes": self.table and hashlib.sha256(self.table.packed.tobytes()).hexdigest(),
            **({"init": self.source_digest} if self.source else {}),
        }


def make_plan(
    data: Sequence[Path],
    *,
    arm: str | None,
    tokenizer: StrPath | None,
    codes: StrPath | None,
    init: StrPath | None,
    preset: str,
    config: StrPath | None,
    validation: Sequence[Path],
    text_field: str,
    context: int | None,
    steps: int | None,
    batch_size: int | None,
    learning_rate: float | None,
    seed: int,
) -> Plan:
    if preset not in PRESETS or arm not in (*ARMS, None):
        raise FrozenVocabError(f"The preset must be one of {', '.join(PRESETS)}, and the arm one of {', '.join(ARMS)}.")
    chosen = PRESETS[preset]
    source = _open_source(init, Hints(None, config, tokenizer), arm, codes) if init else None
    if not (arm := arm or (source.design.arm if source else None)):
        raise FrozenVocabError("Say which arm to train: pass --arm A, B or C.")
    if source:
        body = replace(source.config, tied=ARMS[arm].has_codes or HEAD not in source.weights)
        vocabulary, table = source.read_vocabulary(), _table_for(source, arm, codes)
    else:
        body = _read_config(config) if config else chosen.config
        vocabulary, table = _new_vocabulary(arm, tokenizer, codes)
    # A config's context is what the model may reach, often far more than anyone trains on.
    context = context or min(body.context, PRESETS["paper"].config.context)
    body = replace(body, context=context, eos_ids=(), quantization=None)  # the arm decides the body
    check_limit("--context", "the context", body.context, MAX_CONTEXT)

    encode = functools.partial(encode_document, tokenizer=build_tokenizer(vocabulary))
    reading = text_field, encode, vocabulary.eos_ids[:1], len(vocabulary.tokens)
    held_out = [ids for _, ids in read_held_out(validation, *reading) if len(ids) > 1]
    if validation and not held_out:
        raise FrozenVocabError("The validation data is empty: there must be at least two tokens to score.")
    streams = read_streams(data, *reading)
    if not validation:
        streams, held_out = hold_out(streams, body.context)
    training, steps = Rows(streams, body.context), steps or chosen.steps
    counts, digest = training.counts_and_digest(len(vocabulary.tokens))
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
        learning_rate=learning_rate or default_learning_rate(arm, body.width, steps, source.design if source else None),
        data_digest=digest,
        source=source,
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


def _open_source(init: StrPath, hints: Hints, arm: str | None, codes: StrPath | None) -> Checkpoint:
    """--arm and --codes are the new run's. They describe the source too only where it is silent."""
    try:
        return load_checkpoint(init, hints)
    except FrozenVocabError:
        for more in (replace(hints, codes=codes), replace(hints, codes=codes, arm=arm)) if arm or codes else ():
            with contextlib.suppress(FrozenVocabError):
                return load_checkpoint(init, more)
        raise


def _table_for(source: Checkpoint, arm: str, codes: StrPath | None) -> CodeTable | None:
    if not ARMS[arm].has_codes:
        if source.table:
            raise FrozenVocabError("Arm A cannot start from a model with frozen codes, which has no embedding.")
        return None
    given = read_table(locate(codes)) if codes else None
    if source.table:
        if given and not np.array_equal(given.packed, source.table.packed):
            raise FrozenVocabError(f"The model to start from has other codes than {codes}. Leave out --codes.")
        return source.table
    if given and len(given.packed) != source.vocabulary_size:
        raise FrozenVocabError(
            f"{codes} has {len(given.packed):,} codes, and the model {source.vocabulary_size:,} tokens."
        )
    if given:
        return given
    bits = min(PAPER_BITS, source.config.width, source.vocabulary_size - 1) // 8 * 8
    log.info("Deriving %d-bit codes from the model's own embedding", bits)
    return replace(derive_table(source.weights[EMBEDDING], bits)[0], donor=source.provenance.name)
