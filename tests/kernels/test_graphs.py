"""The planner on graphs that no model of upstream's makes."""

from pathlib import Path

import pytest
from support.commands import run
from support.upstream import compile_against


@pytest.mark.slow
def test_fusions_respect_lifetimes_and_rope_takes_any_sections(tools, tmp_path):
    program = compile_against(tools, Path(__file__).with_name("graphs.cpp"), tmp_path / "graphs", "-lggml-cpu")
    errors = [line.split() for line in run(program).stdout.splitlines()]
    assert len(errors) == 4
    assert [name for name, error in errors if not float(error) < 1e-5] == []
