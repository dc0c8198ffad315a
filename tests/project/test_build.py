"""The cache's behaviour, on a two-file project in place of llama.cpp."""

import hashlib
import os
import shutil
import signal
import subprocess
import sys
import tarfile
import time
from concurrent.futures import ThreadPoolExecutor

import frozen_vocab
import pytest
from frozen_vocab.building import build, chat_page, series
from support.commands import fv, refusal, run

PROJECT = """cmake_minimum_required(VERSION 3.20)
project(small CXX)
while (EXISTS $ENV{FV_CACHE}/hold)
    file(TOUCH $ENV{FV_CACHE}/held)
    execute_process(COMMAND sleep 0.05)
endwhile()
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/bin)
add_executable(tool main.cpp kernel.cpp)
add_executable(llama-server main.cpp kernel.cpp)
"""


@pytest.fixture
def kernel(tmp_path, monkeypatch):
    """Sets the project up, and gives its overlay file."""
    source, patches = tmp_path / "source", tmp_path / "patches"
    (source / "ui/apps/chat").mkdir(parents=True)
    (source / "ui/apps/chat/package.json").write_text("{}")
    (source / "CMakeLists.txt").write_text(PROJECT)
    (source / "main.cpp").write_text("int kernel(); int main() { return kernel(); }\n")
    with tarfile.open(archive := tmp_path / "source.tar.gz", "w:gz") as tar:
        tar.add(source, "package/vendor")
    (patches / "overlay").mkdir(parents=True)
    (patches / "series").touch()
    digest = hashlib.sha256(archive.read_bytes()).hexdigest()
    (patches / "UPSTREAM").write_text(f'commit="0"\npackage="p"\nversion="1"\nsha256="{digest}"\nfolder="vendor"')
    (patches / "overlay" / "kernel.cpp").write_text("int kernel() { return 3; }\n")
    monkeypatch.setenv("FV_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("FV_LLAMA_ARCHIVE", str(archive))
    monkeypatch.setattr(series, "_default_folder", lambda: patches)
    monkeypatch.setattr(build, "PATCHED_TOOLS", ("tool",))
    return patches / "overlay" / "kernel.cpp"


def answer():
    return run(fv("build").stdout.splitlines()[-1] + "/tool", check=False).returncode


def test_only_an_edited_file_is_rebuilt(kernel):
    assert answer() == 3
    assert fv("build").stderr == ""
    kernel.write_text("int kernel() { return 4; }\n")
    assert answer() == 4
    log = (build.Build().folder / "build.log").read_text()
    assert "kernel.cpp.o" in log
    assert "main.cpp.o" not in log


def test_a_failed_build_shows_the_error_and_does_not_look_finished(kernel):
    good = kernel.read_text()
    assert answer() == 3
    kernel.write_text("int kernel() { return undeclared; }\n")
    assert "undeclared" in refusal("build")
    kernel.write_text(good)
    assert not build.Build().is_finished()
    assert answer() == 3


def test_other_compiler_settings_lose_no_build(kernel, monkeypatch):
    kernel.write_text("#ifndef ANSWER\n#define ANSWER 3\n#endif\nint kernel() { return ANSWER; }\n")
    first = frozen_vocab.library_path()
    with monkeypatch.context() as conda:
        conda.setenv("CXXFLAGS", "-DANSWER=5")
        assert frozen_vocab.library_path() == first
        assert answer() == 5
        assert frozen_vocab.library_path() != first
        conda.setenv("CXXFLAGS", "-no-such-flag")
        assert "failed" in refusal("build")
    assert fv("build").output == f"{first}\n"
    assert answer() == 3


def test_a_moved_cache(kernel, tmp_path, monkeypatch):
    assert answer() == 3
    monkeypatch.setenv("FV_CACHE", str((tmp_path / "cache").rename(tmp_path / "moved")))
    assert fv("build").stderr == ""
    kernel.write_text("int kernel() { return 4; }\n")
    assert answer() == 4


def test_a_build_without_the_chat_page_says_why(kernel, tmp_path, monkeypatch):
    monkeypatch.setattr(build, "PATCHED_TOOLS", ("tool", "llama-server"))
    monkeypatch.setenv("FV_CHAT_PAGE", "off")
    assert "no chat page, since FV_CHAT_PAGE was off" in fv("build").stderr
    monkeypatch.delenv("FV_CHAT_PAGE")
    assert fv("build").stderr == ""
    with monkeypatch.context() as bare:
        bare.setattr(
            chat_page.shutil, "which", lambda name, which=shutil.which, **k: name != "npm" and which(name, **k)
        )
        assert "needs npm" in fv("build", "--chat-page").stderr
    (tmp_path / "page").mkdir()
    (tmp_path / "page/index.html").write_text("mine")
    monkeypatch.setenv("FV_CHAT_PAGE", str(tmp_path / "page"))
    fv("build", "--chat-page")
    assert build.Build().why_no_chat_page() is None
    assert (build.Build().source / "ui/apps/chat/dist/index.html").read_text() == "mine"


def test_a_killed_build_does_not_look_finished(kernel, tmp_path):
    (tmp_path / "cache").mkdir()
    (tmp_path / "cache" / "hold").touch()
    script = (
        "import pathlib, sys; from frozen_vocab.building import build, series;"
        "series._default_folder = lambda: pathlib.Path(sys.argv[1]); build.Build(targets=('tool',)).ensure()"
    )
    with subprocess.Popen([sys.executable, "-c", script, kernel.parents[1]], start_new_session=True) as process:
        while not (tmp_path / "cache" / "held").exists():
            assert process.poll() is None
            time.sleep(0.01)
        os.killpg(process.pid, signal.SIGKILL)
    (tmp_path / "cache" / "hold").unlink()
    assert not build.Build().is_finished()
    assert answer() == 3


def test_builds_at_once_take_turns(kernel):
    with ThreadPoolExecutor(3) as pool:
        results = pool.map(lambda _: run(build.Build().ensure() / "tool", check=False).returncode, range(3))
        assert list(results) == [3] * 3


def test_a_wheels_runtime_needs_no_compiler_and_no_cache(kernel, tmp_path, monkeypatch):
    monkeypatch.setattr(build, "BUNDLED", tmp_path)
    monkeypatch.setenv("CXX", "no-such-compiler")
    assert fv("build").stdout == f"{tmp_path}\n"
    assert frozen_vocab.library_path() == tmp_path
    assert not (tmp_path / "cache").exists()
    assert "No C++ compiler" in refusal("build", "--stock")
    monkeypatch.setenv("FV_CMAKE_ARGS", "-DMINE=1")
    assert "No C++ compiler" in refusal("build")


def test_a_missing_compiler(kernel, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    assert "No C++ compiler was found" in refusal("build")


def test_an_archive_with_another_hash(kernel, tmp_path):
    (tmp_path / "source.tar.gz").write_bytes(b"other")
    assert "not the pinned" in refusal("build")
    assert not any(path.is_dir() for path in (tmp_path / "cache").glob("source-*"))
