"""Fetches the pinned llama.cpp source into the cache."""

import hashlib
import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path, PurePosixPath

from filelock import FileLock
from platformdirs import user_cache_path

from ..errors import FrozenVocabError
from ..outputs import replacing
from ..progress import log
from .series import Pin


def cache_path() -> Path:
    return Path(os.environ.get("FV_CACHE") or user_cache_path("frozen-vocab", appauthor=False)).absolute()


def cache_folder() -> Path:
    """The same, made if need be."""
    folder = cache_path()
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def pristine_source(pin: Pin) -> Path:
    folder = cache_folder() / f"source-{pin.sha256[:12]}"
    with FileLock(folder.with_suffix(".lock")):
        if not folder.is_dir():
            with tempfile.TemporaryDirectory(dir=cache_folder()) as downloads, replacing(folder) as temporary:
                given = os.environ.get("FV_LLAMA_ARCHIVE")
                archive = Path(given) if given else _download(pin, Path(downloads))
                _check_hash(archive, pin)
                _extract(archive, pin, temporary)
    return folder


def _download(pin: Pin, folder: Path) -> Path:
    requirement = f"{pin.package}=={pin.version}"
    log.info("Fetching llama.cpp %s (in %s, 80 MB)", pin.commit[:7], requirement)
    # With the hash given, pip checks the archive before it runs anything in it.
    (folder / "pin.txt").write_text(f"{requirement} --hash=sha256:{pin.sha256}\n", "utf-8")
    command = [sys.executable, "-m", "pip", "download", "--no-deps", "--no-binary", pin.package, "-r", "pin.txt"]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace", check=False)
    if result.returncode:
        raise FrozenVocabError(
            f"pip could not fetch {requirement}:\n{result.stderr.strip()[-800:]}\n"
            "Without a package index, set FV_LLAMA_ARCHIVE to a copy of its source archive."
        )
    return next(folder.glob("*.tar.gz"))


def _check_hash(archive: Path, pin: Pin) -> None:
    if not archive.is_file():
        raise FrozenVocabError(f"FV_LLAMA_ARCHIVE names {archive}, which is not a file.")
    with archive.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    if digest != pin.sha256:
        raise FrozenVocabError(f"{archive} has SHA-256 {digest}, not the pinned {pin.sha256}. Fetch it again.")


def _extract(archive: Path, pin: Pin, folder: Path) -> None:
    with tarfile.open(archive) as tar:
        for member in tar:
            path = PurePosixPath(*PurePosixPath(member.name).parts[1:])
            # The archive's dangling .git entry makes Ninja reconfigure without end.
            if member.isfile() and path.is_relative_to(pin.folder) and ".git" not in path.parts:
                tar.extract(member.replace(name=str(path.relative_to(pin.folder))), folder, filter="data")
