"""Finds data files, and reads their documents a part at a time."""

import gzip
import itertools
import json
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from ..errors import FrozenVocabError, listed, reading
from ..files import read_json, read_text_parts
from ..formats.types import StrPath
from ..progress import log

MAX_RECORD_CHARACTERS = 50_000_000  # a record is read whole; a text file is not

_TEXT_SUFFIXES = (".txt", ".md", ".rst")
_LINE_SUFFIXES = (".jsonl", ".ndjson", ".jsonl.gz", ".ndjson.gz", ".json.gz")
_RECORD_SUFFIXES = (*_LINE_SUFFIXES, ".parquet", ".arrow")
_ROWS_AT_A_TIME = 64
_SAMPLE_CHARACTERS, _LEAST_SAMPLE_CHARACTERS = 2_000_000, 1000

Document = Iterable[str]  # its parts


def as_paths(given: StrPath | Sequence[StrPath]) -> list[Path]:
    paths = list(map(Path, [given] if isinstance(given, str | os.PathLike) else given))
    if missing := [str(path) for path in paths if not path.exists()]:
        raise FrozenVocabError(f"{listed(missing)} does not exist.")
    return paths


def data_files(paths: Sequence[Path], held_out: bool = False) -> list[Path]:
    """Of a `datasets` folder with several splits, `held_out` takes the one that is not for training."""
    return [file for path in paths for file in (_files_in(path, held_out) if path.is_dir() else [path])]


def _files_in(folder: Path, held_out: bool) -> list[Path]:
    if (folder / "dataset_dict.json").is_file():
        splits = read_json(folder / "dataset_dict.json").get("splits", [])
        wanted = [name for name in (("validation", "test") if held_out else ("train",)) if name in splits]
        if not wanted:
            raise FrozenVocabError(f"{folder} has the splits {listed(splits)}. Name the folder of the one to use.")
        log.info("Using the %s split of %s", wanted[0], folder)
        folder = folder / wanted[0]
    if (folder / "state.json").is_file() and (saved := read_json(folder / "state.json").get("_data_files")):
        return [folder / entry["filename"] for entry in saved]
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    texts = [path for path in files if path.suffix in _TEXT_SUFFIXES]
    records = [path for path in files if path.name.lower().endswith(_RECORD_SUFFIXES)]
    if records and all(path.stem == "README" for path in texts):
        return records
    if records:
        log.warning("Using the text files in %s, and not %s. Name those to use them.", folder, records[0].name)
    if not texts:
        kinds = ", ".join((*_TEXT_SUFFIXES, ".jsonl", ".parquet"))
        raise FrozenVocabError(f"{folder} holds no {kinds} files. Name .npy shards one by one.")
    return texts


def documents(path: Path, field: str) -> Iterator[Document]:
    """A text file is one document, and any other has one in each record."""
    if not path.name.lower().endswith(_RECORD_SUFFIXES):
        yield read_text_parts(path)
        return
    values = _json_lines(path, field) if path.name.lower().endswith(_LINE_SUFFIXES) else _column(path, field)
    for number, text in enumerate(values, 1):
        if text is not None and not isinstance(text, str):
            raise FrozenVocabError(f"{path}, record {number}: {field} is not text. Name another with --text-field.")
        # JSON can hold half a character, which no tokenizer takes.
        yield [(text or "").encode(errors="replace").decode()]


def usual_text() -> str:
    """Two pages of Python's own manual, which every installation has."""
    from pydoc_data.topics import topics

    return " ".join((topics["objects"] + topics["execmodel"]).split("\n", 2)[2].split())


def sample_of_text(paths: Sequence[Path], field: str) -> str:
    """As much from the start of each file. It is empty only if there are no paths."""
    files, parts = data_files(paths), []
    for file in files:
        left = max(_SAMPLE_CHARACTERS // len(files), 1000)
        for part in (part for document in documents(file, field) for part in itertools.chain(document, ["\n\n"])):
            parts.append(part[:left])
            if (left := left - len(part)) <= 0:
                break
    text = "".join(parts)
    if paths and len(text.strip()) < _LEAST_SAMPLE_CHARACTERS:
        raise FrozenVocabError(
            f"The data holds too little text. At least {_LEAST_SAMPLE_CHARACTERS:,} characters are needed."
        )
    return text


def _no_field(where: object, field: str, names: Iterable[str]) -> FrozenVocabError:
    return FrozenVocabError(f"{where} has no field {field}, only {listed(list(names), 8)}. Pass --text-field.")


def _json_lines(path: Path, field: str) -> Iterator[Any]:
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    with reading(path, "UTF-8 JSON lines"), opener(path, "rt", encoding="utf-8") as file:
        for number, line in enumerate(iter(lambda: file.readline(MAX_RECORD_CHARACTERS), ""), 1):
            if len(line) == MAX_RECORD_CHARACTERS:
                raise FrozenVocabError(f"{path}, line {number} is past the limit of {len(line):,} characters.")
            if not (line := line.lstrip("\ufeff").strip()):  # files that were joined keep a mark at each seam
                continue
            with reading(f"{path}, line {number},", "a JSON object"):
                record = dict(**json.loads(line))
            if field not in record:
                raise _no_field(f"{path}, line {number},", field, record)
            yield record[field]


def _column(path: Path, field: str) -> Iterator[Any]:
    import pyarrow
    import pyarrow.parquet

    with reading(path, "a table"), pyarrow.OSFile(str(path)) as file:
        if path.suffix.lower() == ".parquet":
            table = pyarrow.parquet.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
            names, batches = table.schema_arrow.names, table.iter_batches(_ROWS_AT_A_TIME, columns=[field])
        else:
            batches = pyarrow.ipc.open_stream(file)
            names = batches.schema.names
        if field not in names:
            raise _no_field(path, field, names)
        for batch in batches:
            yield from (value.as_py() for value in batch.column(field))
