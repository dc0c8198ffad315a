"""Writes a checkpoint as a folder that `fv-convert` takes with no flags."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import safetensors.numpy
from gguf import TokenType

from ..design.config import OUR_MODEL_TYPE
from ..errors import FrozenVocabError
from ..formats.types import Array
from ..outputs import replacing, write_json
from ..tokenizer.pipeline import build_tokenizer
from ..tokenizer.vocabulary import Vocabulary
from .model import HEAD, RELEASE_NAMES, Checkpoint

WEIGHTS_FILE = "model.safetensors"
COUNTS_FILE = "token_counts.npy"
VALIDATION_FILE = "validation.npy"


def save_checkpoint(checkpoint: Checkpoint, folder: Path) -> None:
    """The weights come last, so a folder that has them is whole."""
    vocabulary = checkpoint.read_vocabulary()
    _save_tokenizer(vocabulary, folder)
    config = replace(checkpoint.config, eos_ids=vocabulary.eos_ids, tied=HEAD not in checkpoint.weights)
    arm = {"arm": checkpoint.design.arm} if checkpoint.design.arm else {}
    donor = {"donor": checkpoint.table.donor} if checkpoint.table and checkpoint.table.donor else {}
    facts = {
        **arm,
        "vocab_size": checkpoint.vocabulary_size,
        "bos_token_id": vocabulary.bos,
        "pad_token_id": vocabulary.pad,
        "license": checkpoint.provenance.license,
        "source_url": checkpoint.provenance.url,
    }
    if checkpoint.design.has_codes:
        facts |= {"model_type": OUR_MODEL_TYPE, "body_model_type": config.family.model_types[0]}
    if checkpoint.table and checkpoint.table.is_fitted:
        facts["fitted_codes"] = True
    write_json(folder / "config.json", config.to_json() | facts)
    with replacing(folder / WEIGHTS_FILE) as temporary:
        try:
            safetensors.numpy.save_file(_stored_arrays(checkpoint), temporary, arm | donor | {"format": "pt"})
        except safetensors.SafetensorError as error:
            raise FrozenVocabError(f"{folder / WEIGHTS_FILE} cannot be written: {error}.") from error
        temporary.chmod((folder / "config.json").stat().st_mode)  # the library makes it private


def save_array(path: Path, array: Array) -> None:
    with replacing(path) as temporary, temporary.open("wb") as file:
        np.save(file, array)


def _stored_arrays(checkpoint: Checkpoint) -> dict[str, Array]:
    """With a learned vocabulary, under transformers' names; with codes, under the release's."""
    arrays = {name: t.array() if t.is_float else t.rows(0, t.shape[0]) for name, t in checkpoint.weights.items()}
    if checkpoint.table is None:
        return {name if name == HEAD else f"model.{name}": array for name, array in arrays.items()}
    table = checkpoint.table
    frozen = {"codes": table.packed, "prior": checkpoint.prior, "mean": table.mean, "axes": table.axes}
    arrays |= {name: np.ascontiguousarray(array) for name, array in frozen.items() if array is not None}
    return {RELEASE_NAMES.get(name, f"body.{name}"): array for name, array in arrays.items()}


def _save_tokenizer(vocabulary: Vocabulary, folder: Path) -> None:
    with replacing(folder / "tokenizer.json") as temporary:
        temporary.write_text(build_tokenizer(vocabulary).to_str(), "utf-8")
    ids = {"bos_token": vocabulary.bos, "eos_token": next(iter(vocabulary.eos_ids), None), "pad_token": vocabulary.pad}
    # A role would make an ordinary token special.
    roles = {role: i for role, i in ids.items() if i is not None and vocabulary.types[i] == TokenType.CONTROL}
    settings: dict[str, object] = {role: vocabulary.tokens[i] for role, i in roles.items()}
    if templates := vocabulary.chat_templates:
        named = [{"name": name, "template": text} for name, text in templates.items()]
        settings["chat_template"] = templates["default"] if templates.keys() == {"default"} else named
    write_json(folder / "tokenizer_config.json", {"tokenizer_class": "PreTrainedTokenizerFast"} | settings)
