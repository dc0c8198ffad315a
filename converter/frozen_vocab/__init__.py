"""Frozen-vocabulary language models for llama.cpp. The names in `__all__` are the whole public API."""

import importlib
from typing import TYPE_CHECKING, Any

from .errors import FrozenVocabError
from .errors import explaining_missing_packages as _explaining_missing_packages

__version__ = "0.2.0"

if TYPE_CHECKING:
    from .building.build import library_path
    from .export.write import convert
    from .formats.index_file import IndexInfo
    from .indexing.make import IndexReport, index
    from .inspection import ModelInfo, TensorInfo, inspect, read_tensor
    from .verification.logits import Agreement
    from .verification.verify import Verification, verify

__all__ = [
    "Agreement",
    "FrozenVocabError",
    "IndexInfo",
    "IndexReport",
    "ModelInfo",
    "TensorInfo",
    "Verification",
    "convert",
    "index",
    "inspect",
    "library_path",
    "read_tensor",
    "verify",
]

# Imported on first use: torch alone takes seconds.
_HOMES = {
    "library_path": ".building.build",
    "convert": ".export.write",
    "IndexInfo": ".formats.index_file",
    **dict.fromkeys(("IndexReport", "index"), ".indexing.make"),
    **dict.fromkeys(("ModelInfo", "TensorInfo", "inspect", "read_tensor"), ".inspection"),
    "Agreement": ".verification.logits",
    **dict.fromkeys(("Verification", "verify"), ".verification.verify"),
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    with _explaining_missing_packages():
        return getattr(importlib.import_module(_HOMES[name], __name__), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
