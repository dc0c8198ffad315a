"""Gathers and checks everything that a training run is made from."""

import hashlib
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from ..checkpoint.table import CodeTable, read_table
from ..design.config import BodyConfig, parse_config
from ..design.design import ARMS, Design
from ..errors import FrozenVocabError
from ..files import read_json
from ..formats.limits import MAX_CONTEXT, check_limit
from ..formats.types import Array
from ..location import locate
from ..tokenizer.pipeline import build_tokenizer
from ..tokenizer.read import read_tokenizer
from ..tokenizer.vocabulary import Vocabulary
from .corpus import Rows, hold_out, read_streams
from .presets import PRESETS, default_learning_rate


@dataclass(frozen=True)
class Plan:
    arm: str
    config: BodyConfig
    vocabulary: Vocabulary
    table: CodeTable | None
    training: Rows
    validation: Rows
    counts: Array
    seed: int
    steps: int
    batch_size: int
    learning_rate: float
    data_digest: str

    @property
    def design(self) -> Design:
        return ARMS[self.arm]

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
        }


def make_plan(
    data: Sequence[Path],
    *,
    arm: str,
    tokenizer: str,
    codes: str | None = None,
    preset: str = "small",
    config: str | None = None,
    validation: Sequence[Path] = (),
    context: int | None = None,
    steps: int | None = None,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    seed: int = 0,
) -> Plan:
    chosen = PRESETS[preset]
    body = chosen.config
    if config:
        file = source if (source := locate(config)).is_file() else source / "config.json"
        body = parse_config(read_json(file.fetch()), file)
    if ARMS[arm].has_codes and not codes:
        raise FrozenVocabError(f"Arm {arm} needs a code table. Make one with `fv codes` and pass it as --codes.")
    # A config's context is what the model may reach, often far more than anyone trains on.
    context = context or min(body.context, PRESETS["paper"].config.context)
    body = replace(body, context=context, eos_ids=(), quantization=None)  # the arm decides the body
    check_limit("--context", "the context", body.context, MAX_CONTEXT)

    # Arm A takes only its vocabulary's size from a table, so that one command line serves every arm.
    table = read_table(locate(codes)) if codes else None
    vocabulary = read_tokenizer(locate(tokenizer), borrowed=True)
    vocabulary = vocabulary.fitted(len(table.packed) if table else len(vocabulary.tokens))
    pipeline, separator = build_tokenizer(vocabulary), vocabulary.eos_ids[:1]
    streams = read_streams(data, pipeline, separator)
    held_out = read_streams(validation, pipeline, separator)
    if not validation:
        streams, held_out = hold_out(streams, body.context)
    training = Rows(streams, body.context, "training")
    counts, digest = training.counts_and_digest(len(vocabulary.tokens))
    return Plan(
        arm=arm,
        config=body,
        vocabulary=vocabulary,
        table=table if ARMS[arm].has_codes else None,
        training=training,
        validation=Rows(held_out, body.context, "validation"),
        counts=counts,
        seed=seed,
        steps=steps or chosen.steps,
        batch_size=batch_size or chosen.batch_size,
        learning_rate=learning_rate or default_learning_rate(arm, body.width, steps or chosen.steps),
        data_digest=digest,
    )
