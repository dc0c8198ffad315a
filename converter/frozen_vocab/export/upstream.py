"""Hands a family that we do not read to llama.cpp's own converter, which is run from the pinned source."""

import json
import math
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from ..building.series import Series
from ..building.source import pristine_source
from ..checkpoint.adapter import CONFIG, Adapter
from ..checkpoint.provenance import Provenance
from ..checkpoint.staging import config_of, folder_of, modules_of, stage, stage_description
from ..design.config import is_own_family
from ..errors import FrozenVocabError, require_packages
from ..location import Location
from ..runtime.tools import follow

TYPES = ("f32", "f16", "bf16", "q8_0")  # that it writes itself

_PROGRESS = re.compile(r"Writing: +(\d+)%")
_KNOWN_MODULES = ("Transformer", "Pooling", "Normalize")
_DENSE_FAMILIES = ("gemma3_text", "lfm2")  # the runtime applies their dense modules


def is_for_upstream(source: Location) -> bool:
    config = config_of(source)
    names = config.get("architectures")
    classifies = isinstance(names, list) and any(str(name).endswith("Classification") for name in names)
    return bool(config) and (not is_own_family(config) or classifies or bool(modules_of(folder_of(source))))


def write_model(source: Location, path: Path, outtype: str, about: Provenance, is_mmproj: bool) -> None:
    """`path` lies in a folder that may be used freely. `outtype` may also be "auto", the checkpoint's own."""
    flags = ["--mmproj"] if is_mmproj else []
    for module in modules_of(folder_of(source)):
        kind = str(module.get("type")).rpartition(".")[2]
        if kind == "Dense" and config_of(source).get("model_type") in _DENSE_FAMILIES:
            flags = ["--sentence-transformers-dense-modules"]
        elif kind not in _KNOWN_MODULES:
            raise FrozenVocabError(f"{source} has a {kind} module, which llama.cpp would leave out of its embeddings.")
    keys = {"general.name": about.name, "general.license": about.license, "general.source.repo_url": about.url}
    metadata = path.with_name("metadata.json")
    metadata.write_text(json.dumps({key: value for key, value in keys.items() if value}), "utf-8")
    # It takes some names from the folder's.
    folder = path.with_name("staged") / (re.sub(r"[^\w.-]+", "-", about.name).strip(".")[:100] or "model")
    folder.parent.mkdir()
    stage(source, folder)
    if config_of(source).get("architectures") == ["BertForSequenceClassification"]:
        _keep_pooler(folder)
    _run("convert_hf_to_gguf.py", source, folder, path, outtype, ["--metadata", metadata, *flags])


def _keep_pooler(folder: Path) -> None:
    """The converter drops BERT's pooler, which scores pass through, but keeps that layer under RoBERTa's name."""
    import safetensors.torch

    from ..reference.source import arrays_in

    files = [file for file in folder.iterdir() if file.name.startswith(("model", "pytorch_model")) and file.is_file()]
    weights = (arrays_in(file) for file in files if file.suffix in (".safetensors", ".bin"))
    renamed = {name.replace("bert.pooler.", "classifier."): t.clone() for part in weights for name, t in part.items()}
    for file in files:
        file.unlink()
    safetensors.torch.save_file(renamed, folder / "model.safetensors")


def write_adapter(adapter: Adapter, path: Path, outtype: str) -> None:
    require_packages("torch", "transformers")
    config = dict(adapter.config)
    unfit = [key for key in ("use_dora", "alpha_pattern", "modules_to_save", "lora_bias") if config.get(key)]
    unfit += ["peft_type"] if config.get("peft_type", "LORA") != "LORA" else []
    unfit += ["use_rslora"] if config.get("use_rslora") and config.get("rank_pattern") else []
    if unfit:
        raise FrozenVocabError(f"{adapter.folder} sets {unfit[0]}, which --lora cannot apply. Pass --merge.")
    if config.get("use_rslora"):  # llama.cpp divides alpha by the rank, and this kind by its root
        config["lora_alpha"] = config["lora_alpha"] * math.sqrt(config["r"])
    folder = adapter.stage(path.with_name("adapter"))
    (folder / CONFIG).unlink()
    (folder / CONFIG).write_text(json.dumps(config), "utf-8")
    base = stage_description(adapter.base, path.with_name("base"))
    _run("convert_lora_to_gguf.py", adapter.folder, folder, path, outtype, ["--base", base])


def _run(script: str, source: Location, folder: Path, path: Path, outtype: str, flags: Sequence[str | Path]) -> None:
    # It trusts a tokenizer's code. None is staged, and with the Hub off and no cache none can be fetched.
    sealed = dict.fromkeys(("HF_HOME", "HF_HUB_CACHE", "HF_MODULES_CACHE"), str(path.with_name("no-cache")))
    environment = os.environ | sealed | {"HF_HUB_OFFLINE": "1", "PYTHONDONTWRITEBYTECODE": "1"}
    environment.pop("NO_LOCAL_GGUF", None)
    program = pristine_source(Series().pin) / script
    command = [sys.executable, program, folder, "--outfile", path, "--outtype", outtype, *flags]
    status, lines = follow(command, "Converting", _share, path.parent, environment)
    if status:
        cause = _cause(lines, status).replace(str(folder), str(source))
        raise FrozenVocabError(
            f"llama.cpp's converter cannot convert {source}: {cause}. "
            "If a GGUF of it is published, name that, as in `fv run OWNER/NAME:Q4_K_M`."
        )


def _share(line: str) -> float | None:
    return int(found[1]) / 100 if (found := _PROGRESS.search(line)) else None


def _cause(lines: list[str], status: int) -> str:
    """The last exception or logged error."""
    for line in reversed(lines):
        if found := re.match(r"(?:ERROR:[\w-]+:|[\w.]*(?:Error|Exception): )(.+)", line):
            return found[1].strip().rstrip(".")[:300]
    return "it was killed, as happens when memory runs out" if status < 0 else "it stopped with no reason given"
