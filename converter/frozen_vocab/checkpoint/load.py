"""Finds a checkpoint's files, config and arm, and checks that its tensors make exactly one model."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from ..design.config import PAPER, PAPER_TOKENIZER, PAPER_VOCABULARY, BodyConfig, describes_body, parse_config
from ..errors import FrozenVocabError, listed
from ..files import read_json
from ..formats.limits import MAX_VOCABULARY, check_bits, check_limit
from ..formats.types import Array
from ..location import Location, locate
from ..progress import log
from ..tokenizer.read import find_tokenizer, read_tokenizer
from ..tokenizer.vocabulary import Vocabulary
from .provenance import Provenance, read_provenance
from .readers import Contents, find_weights, open_contents
from .table import CodeTable, find_release_table, pack_table, read_prior, read_table, release_files
from .tensor import Tensor

StrPath: TypeAlias = str | os.PathLike[str]

ARMS = ("A", "B", "C")
EMBEDDING, HEAD = "embed_tokens.weight", "lm_head.weight"
INPUT_MAP, OUTPUT_MAP = "input_map.weight", "output_map.weight"
# Ours to the release's.
RELEASE_NAMES = {
    INPUT_MAP: "inp.weight",
    OUTPUT_MAP: "out.weight",
    "codes": "table",
    "prior": "seal",
    "mean": "table_mu",
    "axes": "table_W",
}


@dataclass(frozen=True)
class Hints:
    """What a user can say about a checkpoint, beyond where it is."""

    arm: str | None = None
    config: StrPath | None = None
    tokenizer: StrPath | None = None
    codes: StrPath | None = None
    prior: StrPath | None = None


@dataclass
class Checkpoint:
    arm: str
    config: BodyConfig
    weights: dict[str, Tensor]  # transformers' names with no prefix, and the two maps
    read_vocabulary: Callable[[], Vocabulary]  # not every command needs it
    provenance: Provenance
    table: CodeTable | None = None
    prior: Array | None = None
    inputs: list[Path] = field(default_factory=list)
    has_tokenizer: bool = True  # if not, reading the vocabulary goes to the Hub or fails
    folder: Location | None = None

    @property
    def vocabulary_size(self) -> int:
        return len(self.table.packed) if self.table else self.weights[EMBEDDING].shape[0]


def load_checkpoint(source: StrPath, hints: Hints) -> Checkpoint:
    return _Loader(find_weights(locate(source)), hints).load()


def plain_names(contents: Contents) -> dict[str, Tensor]:
    """Drops what compiling, data parallelism and wrapper modules add to names, and saved RoPE buffers."""
    ours = {theirs: name for name, theirs in RELEASE_NAMES.items()}
    tensors: dict[str, Tensor] = {}
    for stored, tensor in contents.tensors.items():
        name = ".".join(part for part in stored.split(".") if part not in ("_orig_mod", "module"))
        name = re.sub(r"^((model|body)\.)+", "", name)
        name = ours.get(name, name)
        if name in tensors:
            raise FrozenVocabError(f"{tensor} and {tensors[name].name} are the same weight. Keep one of them.")
        if not re.search(r"rotary_emb\w*\.\w*(inv_freq|cos_cached|sin_cached)$", name):
            tensors[name] = tensor
    return tensors


class _Loader:
    def __init__(self, file: Location, hints: Hints) -> None:
        self.file, self.folder, self.hints = file, file.parent, hints
        self.contents = open_contents(file)
        self.inputs = list(self.contents.paths)
        self.unused = plain_names(self.contents)
        self.is_frozen = bool(self.unused.keys() & {INPUT_MAP, OUTPUT_MAP, "codes", "prior"})
        if not any(name.startswith("layers.") for name in self.unused):
            held = listed(list(self.contents.tensors)) or "no tensors"
            raise FrozenVocabError(f"{file} holds no Gemma 3 or Llama layers (it has {held}).")

    def load(self) -> Checkpoint:
        content, config = self.read_config()
        weights = {name: self.take(name, shape) for name, shape in config.body_shapes().items()}
        arm = self.find_arm(content, config, weights)
        table = prior = None
        if arm == "A":
            weights |= self.take_embedding(config)
            tokens = weights[EMBEDDING].shape[0]
        else:
            weights |= self.take_maps(config)
            table = self.take_table(weights[INPUT_MAP].shape[1])
            tokens = len(table.packed)
            prior = self.take_prior(arm, tokens)
        if self.unused:
            raise FrozenVocabError(
                f"{self.file} holds tensors that arm {arm} has no use for: "
                f"{listed([tensor.name for tensor in self.unused.values()])}. Dropping them would change the model: "
                "merge any adapter, undo any quantisation, or check the config."
            )
        return Checkpoint(
            arm=arm,
            config=config,
            weights=weights,
            read_vocabulary=lambda: self.read_vocabulary(config, tokens),
            provenance=read_provenance(self.file, content),
            table=table,
            prior=prior,
            inputs=self.inputs,
            has_tokenizer=bool(self.hints.tokenizer or find_tokenizer(self.folder)),
            folder=self.folder,
        )

    def used(self, file: Location) -> Location:
        self.inputs.append(file.fetch())
        return file

    def given_file(self, source: StrPath, flag: str) -> Location:
        if not (file := locate(source)).is_file():
            raise FrozenVocabError(f"{flag} needs a file, and {file} is a folder.")
        return self.used(file)

    def read_config(self) -> tuple[dict[str, Any], BodyConfig]:
        given = locate(self.hints.config) if self.hints.config else None
        file = given if given and given.is_file() else (given or self.folder) / "config.json"
        content = read_json(self.used(file).fetch()) if given or file.is_file() else {}
        if given or describes_body(content):
            return content, parse_config(content, file)
        layers = {name: tensor.shape for name, tensor in self.unused.items() if name.startswith("layers.")}
        paper = PAPER.body_shapes()
        # The last layer's presence and the first's shapes: a fault elsewhere then gets its own message.
        first = {name: shape for name, shape in paper.items() if name.startswith("layers.0.")}
        if first.items() <= layers.items() and {name.split(".")[1] for name in layers} == set(
            map(str, range(PAPER.layers))
        ):
            return content, PAPER
        raise FrozenVocabError(
            f"{self.file} does not have the paper's shape, and there is no config.json beside it. "
            "Pass --config: windows and RoPE bases cannot be read off tensors."
        )

    def take(self, name: str, shape: tuple[int | None, ...]) -> Tensor:
        if name not in self.unused:
            stem = name.removesuffix("weight")
            near = [tensor.name for other, tensor in self.unused.items() if other.startswith(stem)]
            raise FrozenVocabError(
                f"{self.file} lacks the tensor {RELEASE_NAMES.get(name, name)}. "
                + (
                    f"It has {listed(near)}: merge any adapter and undo any quantisation."
                    if near
                    else "Check that the checkpoint is whole and that the config is its own."
                )
            )
        tensor = self.unused.pop(name)
        if not tensor.is_float:
            raise FrozenVocabError(f"{tensor} is {tensor.dtype}. Undo any quantisation; save as f32, f16 or bf16.")
        if len(tensor.shape) != len(shape) or any(
            not found or wanted not in (None, found) for wanted, found in zip(shape, tensor.shape, strict=True)
        ):
            raise FrozenVocabError(
                f"{tensor} has shape {list(tensor.shape)}, where the model needs "
                f"[{', '.join(str(size or 'any') for size in shape)}]. Check that the config and table are its own."
            )
        return tensor

    def find_arm(self, content: dict[str, Any], config: BodyConfig, weights: dict[str, Tensor]) -> str:
        own = self.contents.arm or content.get("arm")
        arm = _arm_named(self.hints.arm, "--arm") if self.hints.arm else None
        if arm is None and own:
            arm = _arm_named(own, f"The arm in {self.file}")
        elif own and _ARM_NAME.sub(r"\1", str(own)).upper() != arm:
            log.warning("%s says that it is arm %s; reading it as arm %s, as --arm says.", self.file, own, arm)
        if not self.is_frozen and arm in (None, "A"):
            return "A"
        if not self.is_frozen or arm == "A":
            kind = "frozen codes, so it is B or C" if self.is_frozen else "no input and output maps, so it is A"
            raise FrozenVocabError(f"{self.file} cannot be arm {arm}: it has {kind}.")
        if config.family != "gemma3":
            raise FrozenVocabError(f"{self.file} has a Llama body; arms B and C need a Gemma 3 one.")
        if arm:
            return arm
        if all(weights[name].rounded_scale() for name in config.matrix_names()):
            return "C"
        if self.folder.name in ("B", "armB", "C", "armC"):
            return self.folder.name[-1]
        raise FrozenVocabError(
            f"{self.file} does not say whether it is arm B or C, and running one as the other gives rubbish. "
            "Pass --arm B (float body) or --arm C (ternary body)."
        )

    def take_embedding(self, config: BodyConfig) -> dict[str, Tensor]:
        if self.hints.codes or self.hints.prior:
            raise FrozenVocabError(f"{self.file} is arm A, which has no use for --codes or --prior.")
        # Saving tied weights keeps either name.
        stored_as = HEAD if config.tied and EMBEDDING not in self.unused and HEAD in self.unused else EMBEDDING
        embedding = self.take(stored_as, (None, config.width))
        check_limit(embedding, "the vocabulary", embedding.shape[0], MAX_VOCABULARY)
        if HEAD in self.unused or not config.tied:
            head = self.take(HEAD, embedding.shape)
            if not head.equals(embedding):
                return {EMBEDDING: embedding, HEAD: head}
        return {EMBEDDING: embedding}

    def take_maps(self, config: BodyConfig) -> dict[str, Tensor]:
        input_map = self.take(INPUT_MAP, (config.width, None))
        check_bits(input_map, input_map.shape[1])
        return {INPUT_MAP: input_map, OUTPUT_MAP: self.take(OUTPUT_MAP, input_map.shape[::-1])}

    def take_table(self, bits: int) -> CodeTable:
        mean = self.take("mean", (None,)).array() if "mean" in self.unused else None
        axes = self.take("axes", (None if mean is None else len(mean), bits)).array() if "axes" in self.unused else None
        own = pack_table(self.unused.pop("codes"), bits) if "codes" in self.unused else None
        if self.hints.codes:
            file = self.given_file(self.hints.codes, "--codes")
        elif own is not None:
            return CodeTable(own, mean, axes)
        elif found := find_release_table(self.folder, bits, mean, axes):
            log.info("Using the code table %s", file := self.used(found))
        else:
            raise FrozenVocabError(
                f"{self.file} has no code table, and none is in a tables folder near it. "
                "Pass the table that it was trained with as --codes."
            )
        table = read_table(file, bits).check_projection(mean, axes, file)
        if own is not None and not np.array_equal(own, table.packed):
            raise FrozenVocabError(
                f"{self.file} has a table of its own, and {file} differs from it. Leave out --codes."
            )
        return table

    def take_prior(self, arm: str, tokens: int) -> Array:
        own = self.take("prior", (tokens,)).array() if "prior" in self.unused else None
        if self.hints.prior:
            given = read_prior([self.given_file(self.hints.prior, "--prior")], tokens)
            if own is not None and not np.allclose(own, given, atol=1e-3):
                log.warning("--prior replaces the different prior in %s.", self.file)
            return given
        if own is not None:
            return own
        # C trains its prior, so the release's fixed one would be wrong for it.
        if arm == "B" and (files := release_files(self.folder, (".npy", ".npz", ".pt"))):
            return read_prior(list(map(self.used, files)), tokens)
        raise FrozenVocabError(f"{self.file} has no prior (the tensor `seal`). Pass it as --prior.")

    def read_vocabulary(self, config: BodyConfig, tokens: int) -> Vocabulary:
        own = find_tokenizer(self.folder)
        if self.hints.tokenizer:
            given = locate(self.hints.tokenizer)
            vocabulary = read_tokenizer(given, borrowed=own is None or own.parent != given)
        elif own:
            vocabulary = read_tokenizer(own, borrowed=False)
        elif tokens == PAPER_VOCABULARY and config.body_shapes() == PAPER.body_shapes():
            try:
                vocabulary = read_tokenizer(locate(PAPER_TOKENIZER), borrowed=True)
            except FrozenVocabError as error:
                raise FrozenVocabError(f"Pass Gemma 3's tokenizer as --tokenizer. {error}") from error
        else:
            raise FrozenVocabError(
                f"There is no tokenizer.json or tokenizer.model beside {self.file}. Pass --tokenizer."
            )
        self.inputs += vocabulary.paths
        return vocabulary.fitted(tokens, config.eos_ids)


_ARM_NAME = re.compile(r"^\s*(?:arm[ _-]?)?([abc])\s*$", re.IGNORECASE)


def _arm_named(value: object, what: str) -> str:
    if not (match := _ARM_NAME.match(str(value))):
        raise FrozenVocabError(f"{what} is {value!r}, which is not A, B or C. Pass --arm A, B or C.")
    return match[1].upper()
