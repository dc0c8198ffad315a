"""Frozen-vocabulary language models for llama.cpp. The names in `__all__` are the whole public API."""

import importlib
from typing import TYPE_CHECKING, Any

from .errors import FrozenVocabError

if TYPE_CHECKING:
    from .export.read import ModelInfo, TensorInfo, inspect, read_tensor
    from .export.write import convert
    from .method.verify import Agreement, Verification, verify

__all__ = [
    "Agreement",
    "FrozenVocabError",
    "ModelInfo",
    "TensorInfo",
    "Verification",
    "convert",
    "inspect",
    "read_tensor",
    "verify",
]

# Imported on first use: torch alone takes seconds.
_HOMES = {
    "convert": ".export.write",
    **dict.fromkeys(("ModelInfo", "TensorInfo", "inspect", "read_tensor"), ".export.read"),
    **dict.fromkeys(("Agreement", "Verification", "verify"), ".method.verify"),
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name], __name__), name)
