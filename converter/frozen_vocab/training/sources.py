"""The trained models that a run takes from: the one that it starts as, and the one that it learns from."""

import contextlib
from dataclasses import replace

import numpy as np

from ..checkpoint.load import Hints, load_checkpoint
from ..checkpoint.model import EMBEDDING, Checkpoint
from ..checkpoint.table import CodeTable, read_table
from ..codes.derive import derive_table
from ..design.design import ARMS
from ..design.paper import PAPER_BITS
from ..errors import FrozenVocabError, first_line
from ..formats.types import StrPath
from ..freezing.record import recorded_donor
from ..location import locate
from ..progress import log
from ..tokenizer.vocabulary import Vocabulary

NO_TEACHER = "none"


def open_source(init: StrPath, hints: Hints, arm: str | None, codes: StrPath | None) -> Checkpoint:
    """--arm and --codes are the new run's. They describe the source too only where it is silent."""
    try:
        return load_checkpoint(init, hints)
    except FrozenVocabError:
        for more in (replace(hints, codes=codes), replace(hints, codes=codes, arm=arm)) if arm or codes else ():
            with contextlib.suppress(FrozenVocabError):
                return load_checkpoint(init, more)
        raise


def table_for(source: Checkpoint, arm: str, codes: StrPath | None) -> CodeTable | None:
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
    return given


def stored_table(source: Checkpoint) -> CodeTable:
    """A folder holds only the digest of codes that `fv codes` would derive from its source. Resuming checks it."""
    bits = min(PAPER_BITS, source.config.width, source.vocabulary_size - 1) // 8 * 8
    log.info("Deriving %d-bit codes from the model's own embedding", bits)
    return replace(derive_table(source.weights[EMBEDDING], bits)[0], donor=source.provenance.name)


def choose_teacher(named: StrPath | None, source: Checkpoint, vocabulary: Vocabulary, arm: str) -> Checkpoint | None:
    """By default the donor: the source itself if it is being frozen now, or the one that `fv freeze` recorded."""
    if named:
        return None if named == NO_TEACHER else _open_teacher(named, vocabulary)
    if not source.design.has_codes:
        return source if ARMS[arm].has_codes else None
    if not (donor := recorded_donor(source.folder)):
        return None
    try:
        return _open_teacher(donor, vocabulary)
    except FrozenVocabError as error:
        raise FrozenVocabError(
            f"The donor cannot teach: {first_line(error)} Name it with --teacher, or pass --teacher {NO_TEACHER}."
        ) from error


def _open_teacher(name: StrPath, vocabulary: Vocabulary) -> Checkpoint:
    teacher = load_checkpoint(name, Hints())
    if teacher.read_vocabulary().tokens != vocabulary.tokens:
        raise FrozenVocabError(f"{name} has another vocabulary than the model that it would teach.")
    return teacher
