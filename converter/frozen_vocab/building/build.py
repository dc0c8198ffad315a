"""Builds llama.cpp, patched or stock, and keeps it in the cache."""

import functools
import hashlib
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from filelock import FileLock, Timeout

from ..errors import FrozenVocabError
from ..machine import cpu_features, usable_cpus
from ..progress import log, progress
from .chat_page import chat_page_files
from .series import Series
from .source import cache_folder, pristine_source

STOCK_TOOLS = (
    "llama-cli",
    "llama-completion",
    "llama-server",
    "llama-bench",
    "llama-perplexity",
    "llama-quantize",
    "llama-tokenize",
    "llama-gguf-split",
)
PATCHED_TOOLS = (*STOCK_TOOLS, "fv-probe", "fv-kernel-bench", "fv-sample", "fv-settings", "fv-inspect", "llama-imatrix")

_OPTIONS = (
    "-DCMAKE_BUILD_TYPE=Release",
    "-DLLAMA_USE_PREBUILT_UI=OFF",  # or the build downloads a web UI
    "-DLLAMA_OPENSSL=OFF",
    "-DLLAMA_BUILD_TESTS=OFF",
    "-DLLAMA_BUILD_EXAMPLES=OFF",
    "-DLLAMA_BUILD_APP=OFF",
    "-DGGML_METAL=OFF",  # the baseline must run on the CPU too
    "-DGGML_BLAS=OFF",  # which is on for macOS, and would claim the batched matmuls
    # The tools find their libraries beside them, so the folder can be moved.
    "-DCMAKE_BUILD_WITH_INSTALL_RPATH=ON",
    f"-DCMAKE_INSTALL_RPATH={'@loader_path' if sys.platform == 'darwin' else '$ORIGIN'}",
)
BUNDLED = Path(__file__).parents[1] / "bin"  # only a platform wheel has it
_COMPILE_LESS = Path(__file__).with_name("compile-less.cmake")
_COMPILER_SETTINGS = ("CC", "CXX", "CFLAGS", "CXXFLAGS", "LDFLAGS")
_TOOLS, _NO_CHAT_PAGE = "build/bin", "no-chat-page"
_ALL_KERNELS = "all-kernels"  # is asked for as a tool is
_FAILURE = r"error:|undefined reference|CMake Error|Killed"


class Build:
    """One tree in the cache. Each set of extra CMake options, each CPU and each choice of compiler has its own.

    A finished build serves whatever CC and CFLAGS now say, unless `own_compiler` asks for those very ones.
    """

    def __init__(
        self, stock: bool = False, options: Sequence[str] = (), targets: Sequence[str] = (), own_compiler: bool = False
    ) -> None:
        self.stock = stock
        self.series = Series()
        self.options = [*_words(os.environ.get("FV_CMAKE_ARGS", "")), *options]
        self.targets = targets or (STOCK_TOOLS if stock else PATCHED_TOOLS)
        self.name = "stock" if stock else "patched"
        self.is_bundled = not stock and not self.options and BUNDLED.is_dir()
        # The wheel's runtime must work with no writable cache.
        self.folder = BUNDLED if self.is_bundled else self._choose_folder(own_compiler)
        self.source = self.folder / "src"
        self.tools = BUNDLED if self.is_bundled else self.folder / _TOOLS

    def is_finished(self, *tools: str) -> bool:
        """Whether it has those tools, or with none named all of them."""
        return self.is_bundled or self._wanted(tools) <= self._finished_in(self.folder)

    def why_no_chat_page(self) -> str | None:
        note = self.folder / _NO_CHAT_PAGE
        return note.read_text("utf-8") if note.is_file() else None

    def ensure(self, *tools: str, jobs: int | None = None, chat_page: bool = False) -> Path:
        """Builds the tools named, or else all, and returns their folder. `chat_page` retries a missing page."""

        def is_done() -> bool:
            return self.is_finished(*tools) and not (chat_page and self.why_no_chat_page())

        if is_done():
            return self.tools
        self.folder.mkdir(exist_ok=True)
        lock = FileLock(self.folder / "lock")
        try:
            lock.acquire(timeout=0)
        except Timeout:
            log.info("Waiting for another build in %s", self.folder)
            lock.acquire()
        try:
            if not is_done():
                self._build(self._wanted(tools), jobs or usable_cpus())
        finally:
            lock.release()
        return self.tools

    def _choose_folder(self, own_compiler: bool) -> Path:
        """CMake reads the compiler settings only once, so the plain name stays with the first that used it."""
        plain = cache_folder() / (self.name + (f"-{_digest(self.options)[:8]}" if self.options else ""))
        is_taken = (plain / "toolchain").is_file() and not _holds(plain / "toolchain", _toolchain())
        own = plain.with_name(f"{plain.name}+{_toolchain()[:8]}") if is_taken else plain
        others = [] if own_compiler else [plain, *sorted(plain.parent.glob(f"{plain.name}+*"))]
        return next(filter(self._finished_in, [own, *others]), own)

    def _wanted(self, tools: Sequence[str]) -> set[str]:
        """Other CPUs' kernels take minutes to compile, and serve only one who chooses kernels or CMake's options."""
        if tools and not self.options and not os.environ.get("FV_KERNEL"):
            return set(tools)
        return {*(tools or self.targets), _ALL_KERNELS}

    def _finished_in(self, folder: Path) -> set[str]:
        """The tools that are up to date."""
        fingerprint, *names = (
            (folder / "finished").read_text("utf-8").split(" ") if (folder / "finished").is_file() else [""]
        )
        present = {name for name in names if name == _ALL_KERNELS or shutil.which(name, path=folder / _TOOLS)}
        return present if fingerprint == self._fingerprint else set()

    @functools.cached_property
    def _fingerprint(self) -> str:
        patches = [] if self.stock else [[p.path.read_bytes() for p in self.series.patches()], self.series.overlay()]
        recipe = [_OPTIONS, _COMPILE_LESS.read_bytes(), self.options]
        return _digest([self.series.pin, *recipe, *_cpu(), *patches])

    def _build(self, wanted: set[str], jobs: int) -> None:
        import ninja

        _check_compiler()
        # A tool that is there must not be left behind by the libraries.
        wanted |= self._finished_in(self.folder) | {
            name for name in self.targets if shutil.which(name, path=self.tools)
        }
        pristine = pristine_source(self.series.pin)
        patched = {} if self.stock else self.series.patched_files(pristine)
        patched |= self._chat_page() if "llama-server" in wanted and not self.stock else {}
        (self.folder / "finished").unlink(missing_ok=True)
        if not (self.folder / "toolchain").exists():
            (self.folder / "toolchain").write_text(_toolchain(), "utf-8")
        _mirror(pristine, patched | {_COMPILE_LESS.name: _COMPILE_LESS.read_bytes()}, self.source)

        log.info("Building %s llama.cpp in %s; the first build takes several minutes", self.name, self.folder)
        (self.folder / "build.log").write_bytes(b"")
        self._cmake(
            *("-S", "src", "-B", "build", "-G", "Ninja"),
            *(["--fresh"] if _has_moved(self.tools.parent) else []),
            f"-DCMAKE_MAKE_PROGRAM={Path(ninja.BIN_DIR) / 'ninja'}",
            f"-DLLAMA_BUILD_COMMIT={self.series.pin.commit[:7]}",
            "-DLLAMA_BUILD_NUMBER=0",
            f"-DCMAKE_PROJECT_llama.cpp_INCLUDE={self.source / _COMPILE_LESS.name}",
            *([] if self.stock else [f"-DFV_THIS_CPU_ONLY={'OFF' if _ALL_KERNELS in wanted else 'ON'}"]),
            *_OPTIONS,
            *self.options,
        )
        self._cmake("--build", "build", "-j", str(jobs), "--target", *sorted(wanted - {_ALL_KERNELS}))
        (self.folder / "finished").write_text(" ".join([self._fingerprint, *sorted(wanted)]), "utf-8")

    def _chat_page(self) -> dict[str, bytes]:
        """The tools are worth having without it."""
        try:
            files = chat_page_files(self.series)
        except FrozenVocabError as reason:
            log.warning("The server gets no chat page, since %s.", reason)
            (self.folder / _NO_CHAT_PAGE).write_text(str(reason), "utf-8")
            return {}
        (self.folder / _NO_CHAT_PAGE).unlink(missing_ok=True)
        return files

    def _cmake(self, *arguments: str) -> None:
        import cmake

        log_path = self.folder / "build.log"
        environment = (
            _default_compiler()
            | os.environ
            | {
                "GIT_CEILING_DIRECTORIES": str(self.folder),  # or a repository around the cache lends its commit
                "CCACHE_BASEDIR": str(self.folder),  # relative paths let the builds share objects
                "NINJA_STATUS": "[%f/%t] ",
            }
        )
        lines, bar = [], None
        with (
            log_path.open("a", encoding="utf-8") as log_file,
            subprocess.Popen(
                [Path(cmake.CMAKE_BIN_DIR) / "cmake", *arguments],
                cwd=self.folder,
                env=environment,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                errors="replace",
            ) as process,
        ):
            for line in process.stdout or ():
                log_file.write(line)
                if step := re.match(r"\[(\d+)/(\d+)\]", line):
                    bar = progress(None, "Compiling", total=int(step[2]), unit="file") if bar is None else bar
                    bar.total = int(step[2])
                    bar.update(int(step[1]) - bar.n)
                else:
                    lines.append(line.rstrip()[:300])
        if bar is not None:
            bar.close()
        if process.returncode:
            first = next((i for i, line in enumerate(lines) if re.search(_FAILURE, line)), -12)
            raise FrozenVocabError(
                "Building llama.cpp failed:\n" + "\n".join(lines[first:][:12]) + f"\nThe whole log is {log_path}. "
                "It needs a working C++17 compiler (set CC and CXX); if memory ran out, try `fv build --jobs 1`."
            )


def library_path() -> Path:
    """The folder that holds the patched libllama and the tools. It is built first if need be."""
    return Build().ensure()


def _words(text: str) -> list[str]:
    """On Windows a backslash is part of a path."""
    return shlex.split(text.replace("\\", "\\\\") if os.name == "nt" else text)


def _default_compiler() -> dict[str, str]:
    """CMake would take MSVC, which cannot compile the vector kernels."""
    return {"CC": "clang-cl", "CXX": "clang-cl"} if os.name == "nt" and shutil.which("clang-cl") else {}


def _digest(parts: Sequence[object]) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def _cpu() -> list[str]:
    """The build is native, so a home folder shared between machines must not reuse it."""
    return [platform.machine(), cpu_features()]


def _toolchain() -> str:
    return _digest([*_cpu(), *(os.environ.get(name, "") for name in _COMPILER_SETTINGS)])


def _has_moved(build: Path) -> bool:
    """CMake refuses a cache that it wrote somewhere else."""
    cache = build / "CMakeCache.txt"
    found = cache.is_file() and re.search(rb"^CMAKE_CACHEFILE_DIR:INTERNAL=(.*?)\r?$", cache.read_bytes(), re.M)
    return bool(found and Path(os.fsdecode(found[1])).resolve() != build.resolve())


def _holds(path: Path, text: str) -> bool:
    return path.is_file() and path.read_text("utf-8") == text


def _check_compiler() -> None:
    names = _words(os.environ.get("CXX", ""))[:1] or ["c++", "g++", "clang++", "clang-cl"]
    if not any(map(shutil.which, names)):
        raise FrozenVocabError(
            f"No C++ compiler was found (looked for {', '.join(names)}). Install one, for example with "
            "`apt install g++`, `xcode-select --install` or Visual Studio's clang-cl, or name yours in CXX."
        )


def _mirror(pristine: Path, replaced: dict[str, bytes], tree: Path) -> None:
    """Makes `tree` the source with those files replaced, writing only what differs so that only that recompiles."""
    wanted = {p.relative_to(pristine).as_posix() for p in pristine.rglob("*") if p.is_file()} | replaced.keys()
    for path in wanted:
        data = replaced[path] if path in replaced else (pristine / path).read_bytes()
        target = tree / path
        if not target.is_file() or target.read_bytes() != data:
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(data)
    for stale in tree.rglob("*"):
        if stale.is_file() and stale.relative_to(tree).as_posix() not in wanted:
            stale.unlink()
