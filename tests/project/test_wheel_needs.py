"""What a wheel needs, checked without one, since only `make platforms` builds it."""

import ast
import sys
import tomllib
from pathlib import Path

from packaging.requirements import Requirement
from support.commands import run

ROOT = Path(__file__).parents[2]


def imported_packages(path, seen):
    if path in seen:
        return
    seen.add(path)
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.level:
            yield from imported_packages(path.parents[node.level - 1] / f"{node.module.replace('.', '/')}.py", seen)
        elif isinstance(node, ast.ImportFrom):
            yield node.module.partition(".")[0]


def test_the_wheels_build_requires_all_that_building_imports():
    imported = set(imported_packages(ROOT / "converter/frozen_vocab/building/build.py", set()))
    listed = tomllib.loads((ROOT / "wheels/core/pyproject.toml").read_text("utf-8"))["build-system"]["requires"]
    assert "loky" in imported
    assert imported - sys.stdlib_module_names <= {Requirement(line).name for line in listed}


def test_cpu_backends_share_no_symbol_of_ours(tools):
    """A unique symbol binds to the first backend that was opened, whichever CPU that one is for."""
    symbols = run("nm", "--dynamic", "--demangle", tools / "libggml-cpu.so").stdout.splitlines()
    assert any("ggml_backend_cpu_reg" in line for line in symbols)
    assert [line for line in symbols if " u " in line and "fv" in line] == []
