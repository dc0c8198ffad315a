"""Writes a pretrained model as the paper's arm B, a checkpoint with sign codes alone."""

import os
import tempfile
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import numpy as np
import torch

from ..checkpoint.load import Hints, load_checkpoint
from ..checkpoint.save import save_array, save_checkpoint
from ..errors import FrozenVocabError
from ..export.write import write_gguf
from ..formats.types import Array, StrPath
from ..machine import default_threads
from ..outputs import replacing, write_json
from ..progress import progress
from ..runtime.probe import Probe
from .frozen import check_donor, with_fitted_codes
from .plan import SAMPLE_TOKENS
from .record import RECORD_FILE, lasting_name
from .report import FreezeReport
from .texts import ROW_TOKENS, rows_of_data, write_own_text

TEXT_FILE = "text.npy"
_FRESH_ROWS = 16


def freeze_to_folder(
    source: StrPath,
    output: StrPath,
    bits: int,
    files: Sequence[Path],
    text_field: str,
    tokens: int,
    seed: int,
    config: StrPath | None,
    tokenizer: StrPath | None,
    threads: int | None,
    force: bool,
) -> FreezeReport:
    folder = Path(output)
    _check_folder(folder, force)
    donor = load_checkpoint(source, Hints(None, config, tokenizer))
    bits, vocabulary = check_donor(donor, bits, source), donor.read_vocabulary()
    donor.read_vocabulary = lambda: vocabulary
    if (length := min(ROW_TOKENS, donor.config.context)) < 4:
        raise FrozenVocabError(f"{source} has a context of {length} tokens, which is too short to fit on.")
    count = -(-tokens // length) + _FRESH_ROWS
    rows = rows_of_data(files, text_field, vocabulary, count, length) if files else None
    if threads:
        torch.set_num_threads(threads)
    threads = threads or default_threads()

    folder.parent.mkdir(parents=True, exist_ok=True)
    with replacing(folder, full_folder=True) as temporary, tempfile.TemporaryDirectory(dir=temporary.parent) as scratch:
        ggufs = Path(scratch, "donor.gguf"), Path(scratch, "frozen.gguf")
        write_gguf(donor, ggufs[0])
        rows = write_own_text(ggufs[0], vocabulary, count, length, seed, threads) if rows is None else rows
        n_fresh = _FRESH_ROWS if len(rows) == count else min(_FRESH_ROWS, len(rows) // 4)
        rows, fresh = rows[:-n_fresh], rows[-n_fresh:]
        fitted_on = rows[np.linspace(0, len(rows) - 1, min(len(rows), -(-SAMPLE_TOKENS // length))).astype(int)]
        frozen = with_fitted_codes(donor, fitted_on, bits, seed)
        write_gguf(frozen, ggufs[1])
        sizes = ggufs[1].stat().st_size, ggufs[0].stat().st_size
        report = FreezeReport(os.fspath(output), bits, fresh.size, *compare(*ggufs, fresh, threads), *sizes)

        temporary.mkdir()
        save_checkpoint(frozen, temporary)
        if not files:
            save_array(temporary / TEXT_FILE, rows.astype(np.int32).ravel())
        facts = {name: value for name, value in asdict(report).items() if name != "path" and value is not None}
        write_json(temporary / RECORD_FILE, {"donor": lasting_name(source), "seed": seed} | facts)
        _check_folder(folder, force)
    return report


def compare(donor: Path, other: Path, rows: Array, threads: int) -> tuple[float, float]:
    """The mean KL from the donor in llama.cpp, and the share of positions with the same top token."""
    divergence, same, length = 0.0, 0, rows.shape[1]
    with Probe(donor, length, length, threads) as first, Probe(other, length, length, threads) as second:
        for row in progress(rows, "Checking", unit="text"):
            wanted, found = (torch.from_numpy(np.stack(list(p.logits(row)))).log_softmax(-1) for p in (first, second))
            divergence += float(torch.nn.functional.kl_div(found, wanted, reduction="sum", log_target=True))
            same += int((found.argmax(1) == wanted.argmax(1)).sum())
    return divergence / rows.size, same / rows.size


def _check_folder(folder: Path, force: bool) -> None:
    """Only an empty folder or an earlier result is ever replaced."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        if not (folder / RECORD_FILE).is_file():
            raise FrozenVocabError(f"{folder} exists. Name a new or empty folder.")
        if not force:
            raise FrozenVocabError(f"{folder} holds a frozen model. Pass --force to replace the folder.")
