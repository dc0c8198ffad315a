"""Frozen-vocabulary language models for llama.cpp. The names in `__all__` are the whole public API."""

import importlib
from typing import TYPE_CHECKING, Any

import wrapt

from .errors import FrozenVocabError
from .errors import explaining_missing_packages as _explaining_missing_packages

__version__ = "0.3.0"

if TYPE_CHECKING:
    from .building.build import library_path
    from .evaluation.api import Evaluation, evaluate
    from .export.api import convert
    from .formats.index_file import IndexInfo
    from .freezing.api import freeze
    from .freezing.report import FreezeReport, Verdict
    from .indexing.make import IndexReport, index
    from .inspection import ModelInfo, TensorInfo, inspect, read_tensor
    from .pytorch.causal import load
    from .runtime.answer import Answer, CutAnswerWarning
    from .runtime.client import serve
    from .training.api import TrainingResult, train
    from .verification.logits import Agreement
    from .verification.verify import Verification, verify

__all__ = [
    "Agreement",
    "Answer",
    "CutAnswerWarning",
    "Evaluation",
    "FreezeReport",
    "FrozenVocabError",
    "IndexInfo",
    "IndexReport",
    "ModelInfo",
    "TensorInfo",
    "TrainingResult",
    "Verdict",
    "Verification",
    "convert",
    "evaluate",
    "freeze",
    "index",
    "inspect",
    "library_path",
    "load",
    "read_tensor",
    "serve",
    "train",
    "verify",
]

# Imported on first use: torch alone takes seconds.
_HOMES = {
    "library_path": ".building.build",
    "convert": ".export.api",
    "freeze": ".freezing.api",
    **dict.fromkeys(("FreezeReport", "Verdict"), ".freezing.report"),
    "IndexInfo": ".formats.index_file",
    **dict.fromkeys(("IndexReport", "index"), ".indexing.make"),
    **dict.fromkeys(("ModelInfo", "TensorInfo", "inspect", "read_tensor"), ".inspection"),
    "load": ".pytorch.causal",
    **dict.fromkeys(("Answer", "CutAnswerWarning"), ".runtime.answer"),
    "serve": ".runtime.client",
    **dict.fromkeys(("TrainingResult", "train"), ".training.api"),
    **dict.fromkeys(("Evaluation", "evaluate"), ".evaluation.api"),
    "Agreement": ".verification.logits",
    **dict.fromkeys(("Verification", "verify"), ".verification.verify"),
}

# Whether transformers is imported before this package or after it, and without importing it here.
wrapt.register_post_import_hook(
    f"{__name__}.pytorch.auto_config:register", "transformers.models.auto.configuration_auto"
)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    with _explaining_missing_packages():
        return getattr(importlib.import_module(_HOMES[name], __name__), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
