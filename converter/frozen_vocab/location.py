"""A file or folder, on disk or in a Hub repository. Only the files that are fetched get downloaded."""

import contextlib
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from .errors import FrozenVocabError, first_line
from .progress import log

_FILE_SUFFIXES = (".safetensors", ".pt", ".pth", ".bin", ".ckpt", ".gguf", ".json", ".model", ".npz", ".npy")
_HUB_PAGE = re.compile(
    r"(https://)?(hf|huggingface)\.co/(?P<repository>[^/?]+/[^/?]+)"
    r"(/(blob|resolve|tree)/(?P<revision>[^/?]+))?(?P<path>/[^?]*)?(\?.*)?"
)


@dataclass(frozen=True)
class LocalPath:
    path: Path
    repository = None

    def __str__(self) -> str:
        return str(self.path)

    @property
    def name(self) -> str:
        return self.path.name or self.path.resolve().name

    @property
    def parent(self) -> "LocalPath":
        # Not resolved: in the Hub's cache a file is a link, and its neighbours are beside the link.
        return LocalPath(Path(os.path.normpath(self.path.absolute())).parent)

    def __truediv__(self, name: str) -> "LocalPath":
        return LocalPath(self.path / name)

    def is_file(self) -> bool:
        return os.path.isfile(self.path)  # noqa: PTH113 (Path's own raises on a name that is too long)

    def file_names(self) -> list[str]:
        return sorted(p.name for p in self.path.iterdir() if p.is_file()) if self.path.is_dir() else []

    def names_below(self) -> list[str]:
        """Its files and those of its subfolders, which is as deep as repositories keep their quantisations."""
        found = (path for pattern in ("*", "[!.]*/*") for path in self.path.glob(pattern) if path.is_file())
        return sorted(path.relative_to(self.path).as_posix() for path in found)

    def fetch(self) -> Path:
        return self.path


@dataclass(frozen=True)
class HubPath:
    repository: str
    revision: str | None
    listing: frozenset[PurePosixPath]
    path: PurePosixPath
    snapshot: Path | None = None  # in the Hub's cache, if the Hub cannot be reached

    def __str__(self) -> str:
        return f"hf://{PurePosixPath(self.repository) / self.path}"

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def parent(self) -> "HubPath":
        return replace(self, path=self.path.parent)

    @property
    def root(self) -> "HubPath":
        return replace(self, path=PurePosixPath())

    def __truediv__(self, name: str) -> "HubPath":
        return replace(self, path=self.path / name)

    def is_file(self) -> bool:
        return self.path in self.listing

    def file_names(self) -> list[str]:
        return sorted(path.name for path in self.listing if path.parent == self.path)

    def names_below(self) -> list[str]:
        return sorted(str(path.relative_to(self.path)) for path in self.listing if self.path in path.parents)

    def fetch(self) -> Path:
        if self.snapshot:
            return self.snapshot / self.path
        import huggingface_hub

        with _hub_errors(self.repository, self.revision):
            return Path(huggingface_hub.hf_hub_download(self.repository, str(self.path), revision=self.revision))

    def is_downloaded(self) -> bool:
        import huggingface_hub

        cached = huggingface_hub.try_to_load_from_cache(self.repository, str(self.path), revision=self.revision)
        return bool(self.snapshot) or isinstance(cached, str)

    def read_start(self, length: int) -> tuple[bytes, int]:
        """Its first bytes, and the size of the whole. Nothing is kept."""
        import huggingface_hub

        files = huggingface_hub.HfFileSystem(skip_instance_cache=True)
        with (
            _hub_errors(self.repository, self.revision),
            files.open(f"{self.repository}/{self.path}", revision=self.revision, cache_type="none") as file,
        ):
            return file.read(length), file.size


Location = LocalPath | HubPath


def locate(source: str | os.PathLike[str] | Location) -> Location:
    """Takes a path, the Hub's own `hf://` form, the address of its page, or `OWNER/NAME` where no such path exists."""
    if isinstance(source, Location):
        return source
    text = os.fspath(source)
    path = Path(text).expanduser()
    if path.exists():
        return LocalPath(path)
    if text.startswith("hf:/"):  # a Path has lost one of the slashes
        return _on_hub(text.removeprefix("hf:").strip("/"))
    if page := _HUB_PAGE.fullmatch(text):
        revision = f"@{page['revision']}" if page["revision"] else ""
        return _on_hub(f"{page['repository']}{revision}{unquote(page['path'] or '')}".strip("/"))
    looks_local = not isinstance(source, str) or text.endswith(_FILE_SUFFIXES) or path.parent.exists()
    if not looks_local and re.fullmatch(r"\w[\w.-]*/[\w.-]+", text, re.ASCII):
        return _on_hub(text)
    raise FrozenVocabError(f"{text} does not exist. Give a file, a folder or hf://OWNER/NAME[/PATH].")


def _on_hub(address: str) -> HubPath:
    import huggingface_hub as hub

    try:
        uri = hub.parse_hf_uri(f"hf://{address}")
    except hub.errors.HfUriError as error:
        raise FrozenVocabError(f"{first_line(error)} Give hf://OWNER/NAME[@REVISION][/PATH].") from error
    if uri.type != "model":
        raise FrozenVocabError(f"hf://{address} is a {uri.type}. Give a model's repository, or a local copy.")
    try:
        with _hub_errors(uri.id, uri.revision):
            files = hub.HfFileSystem(skip_instance_cache=True)
            root = hub.HfUri("model", uri.id, uri.revision).to_uri()
            names = [files.resolve_path(name).path for name in files.find(root)]
        snapshot = None
    except _Unreachable:
        if not (snapshot := _cached_snapshot(uri.id, uri.revision or "main")):
            raise
        log.warning("The Hub cannot be reached, so the files of %s that are in its cache stand for it.", uri.id)
        names = [file.relative_to(snapshot).as_posix() for file in snapshot.rglob("*") if file.is_file()]
    listing = frozenset(map(PurePosixPath, names))
    found = HubPath(uri.id, uri.revision, listing, PurePosixPath(uri.path_in_repo), snapshot)
    if not any(name.is_relative_to(found.path) for name in listing):
        where = "The cached copy of" if snapshot else "The Hub repository"
        raise FrozenVocabError(f"{where} {uri.id} has no {uri.path_in_repo or 'files'}. Check the path.")
    return found


def _cached_snapshot(repository: str, revision: str) -> Path | None:
    """It may be partial, since we fetch only what we use; the Hub's own lookup refuses such a one."""
    import huggingface_hub as hub

    with contextlib.suppress(hub.errors.CacheNotFound):
        for cached in hub.scan_cache_dir().repos:
            for saved in cached.revisions if (cached.repo_type, cached.repo_id) == ("model", repository) else ():
                if revision in (saved.commit_hash, *saved.refs):
                    return saved.snapshot_path
    return None


class _Unreachable(FrozenVocabError):
    pass


@contextlib.contextmanager
def _hub_errors(repository: str, revision: str | None) -> Iterator[None]:
    from huggingface_hub import errors

    try:
        yield
    except Exception as error:  # the HTTP client's errors share no base class with the Hub's
        cause = error.__cause__ if type(error) is FileNotFoundError else error  # as the file system wraps them
        if isinstance(cause, errors.GatedRepoError):
            problem = (
                f"The Hub repository {repository} is gated. Accept its terms at https://huggingface.co/{repository} "
                "and run `hf auth login`, or give a local copy."
            )
        elif isinstance(cause, errors.RevisionNotFoundError):
            problem = f"The Hub repository {repository} has no revision {revision}. Check the branch, tag or commit."
        elif isinstance(cause, errors.RepositoryNotFoundError):
            problem = (
                f"{repository} is not a local path, and was not found on the Hub. Check the name; "
                "for a private repository, run `hf auth login`."
            )
        else:
            raise _Unreachable(
                f"The Hub repository {repository} could not be reached ({first_line(error)}). "
                "Check the connection, or give a local copy."
            ) from error
        raise FrozenVocabError(problem) from error
