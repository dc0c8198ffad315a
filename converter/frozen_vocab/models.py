"""Any name that `fv run` takes, as a GGUF. A checkpoint is converted once, into our cache."""

import contextlib
import hashlib
import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from . import __version__
from .building.source import cache_path
from .checkpoint.adapter import Adapter, is_adapter
from .checkpoint.readers import find_weights
from .checkpoint.staging import DESCRIBING_SUFFIXES, config_of, folder_of
from .errors import FrozenVocabError, listed
from .export.outtypes import OUTTYPE_BITS, USUAL_OUTTYPE
from .files import read_json
from .formats.gguf_file import GgufFile
from .formats.model_names import CHECKPOINT_SUFFIXES, FoundModel, fetch_found, find_model, locate_unconverted
from .formats.shards import open_shards
from .formats.types import StrPath
from .indexing.places import kept_folder
from .location import HubPath, LocalPath, Location
from .outputs import write_json
from .progress import log

_RECORD, _MMPROJ = "source.json", "mmproj.gguf"


@dataclass(frozen=True)
class Unconverted:
    place: Location
    outtype: str

    @property
    def name(self) -> str:
        """As `fv list` shows it, and `fv run` takes it."""
        place = self.place
        if isinstance(place, LocalPath):
            name = str(place.parent.path / place.name)
        elif place.revision or place.path.parts:
            name = "/".join(
                [f"hf://{place.repository}{f'@{place.revision}' * bool(place.revision)}", *place.path.parts]
            )
        else:
            name = place.repository
        return name if self.outtype == USUAL_OUTTYPE else f"{name}:{self.outtype}"

    def converted(self) -> FoundModel:
        short = re.sub(r"[^A-Za-z0-9.]+", "-", re.split(r"[/\\]", self.name)[-1]).strip(".-")[:60] or "model"
        folder = _models_folder() / _digest(self.name)[:16]
        folder.mkdir(parents=True, exist_ok=True)
        model, record = folder / f"{short}.gguf", {"name": self.name, "stamp": _digest(__version__, _stamp(self.place))}
        with _lock(folder):
            if not (model.is_file() and (folder / _RECORD).is_file() and read_json(folder / _RECORD) == record):
                (folder / _RECORD).unlink(missing_ok=True)
                self._convert(model)
                write_json(folder / _RECORD, record)
        return FoundModel(LocalPath(model), LocalPath(folder), model.name)

    def _convert(self, model: Path) -> None:
        from .export.api import convert

        for old in [*model.parent.glob("*.gguf"), *model.parent.glob("*.index")]:
            old.unlink()
        log.info("Converting %s to %s, once. `fv list` shows what is kept.", self.place, self.outtype.upper())
        convert(self.place, model, outtype=self.outtype, merge=is_adapter(self.place))
        if "vision_config" in config_of(self.place):
            try:
                convert(self.place, model.with_name(_MMPROJ), outtype="f16", mmproj=True)
            except FrozenVocabError as error:
                log.warning("This model will take text alone. %s", error)


def find_runnable(name: StrPath) -> FoundModel | Unconverted:
    """A GGUF comes first where a folder holds both. `NAME:Q4_K_M` chooses a checkpoint's type."""
    if (found := locate_unconverted(name)) is None:
        return find_model(name)
    place, outtype = found[0], (found[1] or USUAL_OUTTYPE).lower()
    if outtype not in OUTTYPE_BITS:
        raise FrozenVocabError(f"{place} is a checkpoint, and {found[1]} is not one of the types of `fv-convert -h`.")
    return Unconverted(place, outtype)


def as_gguf(found: FoundModel | Unconverted) -> FoundModel:
    return found.converted() if isinstance(found, Unconverted) else found


def open_model(name: StrPath) -> list[GgufFile]:
    """Every part of it, in order."""
    return open_shards(GgufFile(fetch_found(as_gguf(find_runnable(name)).file)))


@dataclass(frozen=True)
class Kept:
    name: str
    kind: str  # "model" or "index"
    path: Path
    size: int  # in bytes


def kept() -> list[Kept]:
    found = []
    for record in _models_folder().glob(f"*/{_RECORD}"):
        size = sum(file.stat().st_size for file in record.parent.iterdir() if file.is_file())
        found.append(Kept(read_json(record)["name"], "model", record.parent, size))
    found += [Kept(path.name, "index", path, path.stat().st_size) for path in kept_folder().glob("*.index")]
    return sorted(found, key=lambda each: (each.kind != "model", each.name))


def find_kept(names: Sequence[str]) -> list[Kept]:
    """A folder may also be named by a relative path."""
    known = {each.name: each for each in kept()}
    found = {name: known.get(name) or known.get(str(Path(name).expanduser().absolute())) for name in names}
    if missing := [name for name, each in found.items() if each is None]:
        raise FrozenVocabError(f"Nothing is kept under the name {listed(missing)}. `fv list` shows the names.")
    return list(dict.fromkeys(filter(None, found.values())))


def remove(item: Kept) -> None:
    if item.kind == "index":
        return item.path.unlink(missing_ok=True)
    with _lock(item.path), contextlib.suppress(FileNotFoundError):
        shutil.rmtree(item.path)


def _models_folder() -> Path:
    return cache_path() / "models"


def _lock(folder: Path) -> FileLock:
    return FileLock(folder.with_suffix(".lock"))


def _digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()


def _stamp(place: Location) -> list[object]:
    """What changes when the checkpoint does. A file from the Hub has its commit in its path."""
    folder, base = folder_of(place), [_stamp(Adapter.at(place).base)] if is_adapter(place) else []
    if isinstance(folder, HubPath):
        small = (file for name in ("config.json", "adapter_config.json") if (file := folder / name).is_file())
        return [str((next(small, None) or find_weights(place)).fetch()), *base]
    names = folder.file_names() if place.is_file() else folder.names_below()
    facts = (
        (name, (folder.path / name).stat())
        for name in names
        if name.endswith((*CHECKPOINT_SUFFIXES, *DESCRIBING_SUFFIXES))
    )
    return [*((name, found.st_size, found.st_mtime_ns, found.st_ctime_ns) for name, found in facts), *base]
