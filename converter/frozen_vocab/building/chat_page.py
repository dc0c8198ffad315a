"""Builds llama.cpp's chat page with npm, for the server to embed."""

import hashlib
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from filelock import FileLock

from ..errors import FrozenVocabError
from ..outputs import replacing
from ..progress import log
from .series import Series
from .source import cache_folder, pristine_source

_APP = "ui/apps/chat"
# One of its packages asks for Node.js 22, yet it builds with 20.
_STEPS = (("ci", "--engine-strict=false", "--no-audit", "--no-fund"), ("run", "build"))


def chat_page_files(series: Series) -> dict[str, bytes]:
    """Under the paths at which llama.cpp's build looks. An error's text says why there is no page."""
    page = chat_page(series)
    return {f"{_APP}/dist/{p.relative_to(page).as_posix()}": p.read_bytes() for p in page.rglob("*") if p.is_file()}


def chat_page(series: Series) -> Path:
    if (named := os.environ.get("FV_CHAT_PAGE")) == "off":
        raise FrozenVocabError("FV_CHAT_PAGE was off when it was built")
    if named and not Path(named, "index.html").is_file():
        raise FrozenVocabError(f"FV_CHAT_PAGE names {named}, which holds no index.html")
    if named:
        return Path(named)
    source = pristine_source(series.pin)
    patched = {path: data for path, data in series.patched_files(source).items() if path.startswith("ui/")}
    folder = cache_folder() / f"chat-page-{hashlib.sha256(repr([series.pin, patched]).encode()).hexdigest()[:12]}"
    with FileLock(folder.with_suffix(".lock")):
        if not folder.is_dir():
            with replacing(folder) as temporary:
                _build(source, patched, temporary)
    return folder


def _build(source: Path, patched: dict[str, bytes], output: Path) -> None:
    if not (source / _APP).is_dir():
        raise FrozenVocabError("this source of llama.cpp has none")
    if not (npm := shutil.which("npm")):
        raise FrozenVocabError("building it needs npm, from Node.js 20 or later")
    log.info("Building the chat page with npm, which takes about two minutes (FV_CHAT_PAGE=off skips it)")
    log_path, environment = cache_folder() / "chat-page.log", os.environ | {"LLAMA_UI_OUT_DIR": str(output)}
    with tempfile.TemporaryDirectory(dir=cache_folder()) as work, log_path.open("wb") as log_file:
        shutil.copytree(source / "ui", Path(work, "ui"))
        for path, data in patched.items():
            Path(work, path).write_bytes(data)
        pipes = {"stdin": subprocess.DEVNULL, "stdout": log_file.fileno(), "stderr": subprocess.STDOUT}
        for step in _STEPS:
            if subprocess.call([npm, *step], cwd=Path(work, _APP), env=environment, **pipes):  # type: ignore[arg-type]
                raise FrozenVocabError(f"npm failed to build it, as {log_path} shows")
