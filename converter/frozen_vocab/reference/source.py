"""Opens a source's files with their own libraries."""

import contextlib
import json
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
import transformers

from ..errors import FrozenVocabError, first_line
from ..location import HubPath, Location


def pretrained(kind: Any, folder: Location, **options: Any) -> Any:
    """transformers picks the files itself."""
    if not isinstance(folder, HubPath) or folder.snapshot:
        return kind.from_pretrained(folder.fetch(), **options)
    subfolder = "/".join(folder.path.parts)
    return kind.from_pretrained(folder.repository, revision=folder.revision, subfolder=subfolder, **options)


def model_in(folder: Path, dtype: object) -> Any:
    """As the class that its config names."""
    config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    kind: Any = getattr(transformers, next(iter(config.architectures or ()), ""), transformers.AutoModelForCausalLM)
    return kind.from_pretrained(folder, dtype=dtype, trust_remote_code=False)


def json_in(file: Location) -> dict[str, Any]:
    return json.loads(file.fetch().read_bytes()) if file.is_file() else {}


def arrays_in(path: Path) -> dict[str, torch.Tensor]:
    if path.suffix in (".npy", ".npz"):
        loaded = np.load(path)
        arrays = {"": loaded} if isinstance(loaded, np.ndarray) else loaded
        return {name: torch.from_numpy(array) for name, array in arrays.items() if array.dtype.kind in "biuf"}
    with path.open("rb") as file:
        if file.read(9)[8:] == b"{" and not zipfile.is_zipfile(path):
            return safetensors.torch.load_file(path)
        file.seek(0)
        saved = torch.load(file, "cpu", weights_only=True)
    saved = saved if isinstance(saved, Mapping) else {"": saved}
    nested = [saved[key] for key in ("model", "state_dict", "model_state_dict") if isinstance(saved.get(key), Mapping)]
    return {name: value for name, value in (*nested, saved)[0].items() if isinstance(value, torch.Tensor)}


@contextlib.contextmanager
def asking_transformers(about: str) -> Iterator[None]:
    level, bars = transformers.logging.get_verbosity(), transformers.logging.is_progress_bar_enabled()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        yield
    except (FrozenVocabError, MemoryError):
        raise
    except Exception as error:
        raise FrozenVocabError(f"transformers cannot load {about} ({first_line(error)}).") from error
    finally:
        transformers.logging.set_verbosity(level)
        if bars:
            transformers.logging.enable_progress_bar()
