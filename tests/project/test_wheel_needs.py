"""A wheel is built in an empty environment, and only `make platforms` builds one."""

import ast
import sys
import tomllib
from pathlib import Path

from packaging.requirements import Requirement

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
