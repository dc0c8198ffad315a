"""Asks the runtime which kernels, index and draft a model gets on this CPU."""

import json
from pathlib import Path
from typing import Any

from .tools import Command, finding_kept_indexes, run_tool

Report = dict[str, Any]  # docs/running.md describes it


def runtime_report(tools: Path, model: Path, index: str | Path | None = None) -> Report:
    """As under `fv serve`. `index` is a path, "auto" or "off"; without it, FV_INDEX chooses."""
    command: Command = [tools / "fv-inspect", "--model", model, *(["--code-index", index] if index else [])]
    environment = {name: value for name, value in finding_kept_indexes().items() if not name.startswith("LLAMA_")}
    report: Report = json.loads(run_tool(command, environment | {"FV_DEFAULTS": "1", "FV_NO_CONFIG": "1"}).stdout)
    return report
