"""Cuts the project into two wheels: frozen-vocab-core has the code and the runtime, and frozen-vocab the heavy needs.

An install from source stays one distribution, so that it needs nothing of ours from an index.
"""

import os
import subprocess
import sys
import sysconfig
import tempfile
import tomllib
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from hatchling.metadata.plugin.interface import MetadataHookInterface
from packaging.requirements import Requirement

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "converter"))

from frozen_vocab import __version__  # noqa: E402
from frozen_vocab.errors import HEAVY_PACKAGES, FrozenVocabError  # noqa: E402

# With these, ggml picks the CPU's variant as it starts. Our kernels always do.
_VARIANTS = "x64|haswell|alderlake|skylakex|cascadelake|icelake|armv8.0_1|armv8.2_2|armv8.6_1|apple.*"
PORTABLE = (
    "-DGGML_NATIVE=OFF",
    "-DGGML_BACKEND_DL=ON",
    "-DGGML_CPU_ALL_VARIANTS=ON",
    f"-DFV_CPU_VARIANTS=^({_VARIANTS})$",
    "-DCMAKE_PLATFORM_NO_VERSIONED_SONAME=ON",  # a wheel cannot hold links
    f"-DGGML_OPENMP={sys.platform == 'linux'}",  # auditwheel brings its library along
)

_LIST_RUNTIME = """
cmake_minimum_required(VERSION 3.25)
project(runtime CXX)
include(InstallRequiredSystemLibraries)
file(WRITE ${CMAKE_BINARY_DIR}/libraries "${CMAKE_INSTALL_SYSTEM_RUNTIME_LIBS}")
"""


class Metadata(MetadataHookInterface):
    def update(self, metadata: dict[str, Any]) -> None:
        project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
        heavy = [line for line in project["dependencies"] if Requirement(line).name in HEAVY_PACKAGES]
        metadata |= {key: project[key] for key in ("description", "license", "requires-python")}
        metadata["version"] = __version__
        metadata["readme"] = {"content-type": "text/markdown", "text": (ROOT / "README.md").read_text("utf-8")}
        if metadata["name"] == project["name"]:
            metadata["dependencies"] = [f"frozen-vocab-core=={__version__}", *heavy]
            metadata["optional-dependencies"] = project["optional-dependencies"]
        else:
            metadata["dependencies"] = [line for line in project["dependencies"] if line not in heavy]
            metadata["scripts"] = project["scripts"]


def _windows_runtime() -> list[Path]:
    """A fresh Windows has no C++ runtime. CMake knows where Visual Studio keeps the copies that may be shipped."""
    import cmake

    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "CMakeLists.txt").write_text(_LIST_RUNTIME, "utf-8")
        subprocess.run([Path(cmake.CMAKE_BIN_DIR, "cmake"), "-S", folder, "-B", Path(folder, "build")], check=True)
        libraries = [Path(name) for name in Path(folder, "build/libraries").read_text("utf-8").split(";") if name]
    if not any(path.name.lower() == "msvcp140.dll" for path in libraries):
        raise FrozenVocabError("The wheel must carry the C++ runtime, and Visual Studio's copy was not found.")
    return libraries


class Runtime(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        from frozen_vocab.building.build import Build

        if (page := ROOT / "build/chat-page").is_dir():  # the release workflow builds it once for every system
            os.environ["FV_CHAT_PAGE"] = str(page)
        build = Build(options=PORTABLE, own_compiler=True)
        tools = [path for path in build.ensure(chat_page=True).iterdir() if path.suffix not in (".lib", ".exp", ".pdb")]
        if reason := build.why_no_chat_page():
            raise FrozenVocabError(f"The wheel must carry the chat page, and there is none, since {reason}.")
        tools += _windows_runtime() if sys.platform == "win32" else []
        notices = [build.source / "LICENSE", *build.source.glob("licenses/*")]
        files = {
            ROOT / "converter/frozen_vocab": "",
            ROOT / "patches": "patches",
            ROOT / "LICENSE": "LICENSE",
            **{path: f"bin/{path.name}" for path in tools},
            **{path: f"bin/licenses/{path.name}" for path in notices},
            build.source / "ui/apps/chat/LICENSE": "bin/licenses/LICENSE-chat-page",
        }
        build_data["force_include"] = {str(path): f"frozen_vocab/{name}".rstrip("/") for path, name in files.items()}
        build_data["pure_python"] = False
        build_data["tag"] = "py3-none-" + sysconfig.get_platform().replace("-", "_").replace(".", "_")
