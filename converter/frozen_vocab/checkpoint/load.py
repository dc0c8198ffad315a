"""Finds a checkpoint's files, config and design, and checks that its tensors make exactly one model."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from gguf import TokenType

from ..design.config import OTHER_FAMILIES, BodyConfig, describes_body, end_ids, family_of, family_titles, parse_config
from ..design.design import ARMS, Design
from ..design.paper import PAPER, PAPER_TOKENIZER, PAPER_VOCABULARY
from ..errors import FrozenVocabError, listed
from ..files import read_json
from ..formats.limits import MAX_VOCABULARY, check_bits, check_limit
from ..formats.model_names import names_gguf
from ..formats.types import Array, StrPath
from ..location import Location, locate
from ..progress import log
from ..tokenizer.read import find_tokenizer, locate_tokenizer, read_tokenizer
from ..tokenizer.vocabulary import Vocabulary
from .adapter import CONFIG as ADAPTER_CONFIG
from .adapter import is_adapter
from .model import EMBEDDING, HEAD, INPUT_MAP, OUTPUT_MAP, SCALE_SUFFIX, Checkpoint
from .naming import Unclaimed
from .provenance import read_provenance
from .readers import already_a_gguf, find_weights, open_contents
from .staging import folder_of
from .table import CodeTable, find_release_table, pack_table, read_prior, read_table, release_files
from .tensor import Tensor
from .ternary import PACKED_ROWS, rounded_scale


@dataclass(frozen=True)
class Hints:
    """What a user can say about a checkpoint, beyond where it is."""

    arm: str | None = None
    config: StrPath | None = None
    tokenizer: StrPath | None = None
    codes: StrPath | None = None
    prior: StrPath | None = None


def locate_checkpoint(source: StrPath | Location) -> Location:
    """The file or folder itself, once it is known to hold a checkpoint or an adapter."""
    try:
        place = locate(source)
        if is_adapter(place) or not find_weights(place).name.endswith(".gguf"):
            return place
    except FrozenVocabError:
        if not names_gguf(source):
            raise
    raise already_a_gguf(source)


def load_checkpoint(source: StrPath | Location, hints: Hints) -> Checkpoint:
    place = locate_checkpoint(source)
    if is_adapter(place):
        raise FrozenVocabError(
            f"{folder_of(place)} holds a LoRA or other PEFT adapter. `fv-convert --merge` makes a GGUF of it and its "
            "base model. For a base model alone, name its weight file or shard index."
        )
    if (folder_of(place) / ADAPTER_CONFIG).is_file():
        log.warning("Leaving out the adapter in %s: this is the base model alone.", folder_of(place))
    return _Loader(find_weights(place), hints).load()


class _Loader:
    def __init__(self, file: Location, hints: Hints) -> None:
        self.file, self.folder, self.hints = file, file.parent, hints
        if not hints.config and (config := self.folder / "config.json").is_file():
            family_of(read_json(config.fetch()), config)  # another family's weights need not be fetched
        if (self.folder / "modules.json").is_file():
            raise FrozenVocabError(
                f"{self.folder} is an embedding model that sentence-transformers pools, and not a plain causal one. "
                + OTHER_FAMILIES
            )
        self.contents = open_contents(file)
        self.inputs = list(self.contents.paths)
        self.array_files: list[Path] = []
        self.unused = Unclaimed(self.contents, file)
        self.take = self.unused.take
        self.has_codes = any(name in self.unused for name in (INPUT_MAP, OUTPUT_MAP, "codes", "prior"))
        if not any(name.startswith("layers.") for name in self.unused.tensors):
            held = listed(list(self.contents.tensors)) or "no tensors"
            raise FrozenVocabError(f"{file} holds no {family_titles()} layers (it has {held}). {OTHER_FAMILIES}")

    def load(self) -> Checkpoint:
        content, config = self.read_config()
        weights = self.take_body(config)
        design = self.find_design(content, config, weights)
        table = prior = None
        if design.has_codes:
            weights |= self.take_maps(config)
            table = self.take_table(weights[INPUT_MAP].shape[1])
            table, tokens = replace(table, is_fitted=content.get("fitted_codes") is True), len(table.packed)
            if not table.donor and tokens == PAPER_VOCABULARY and config is PAPER:
                table = replace(table, donor=PAPER_TOKENIZER.removeprefix("hf://"))
            prior = self.take_prior(design, tokens)
        else:
            weights |= self.take_embedding(config)
            tokens = weights[EMBEDDING].shape[0]
        if self.unused.drop(config.family.vision_prefixes):
            log.warning("Leaving out the vision tower of %s: the result is its text model.", self.file)
        if self.unused.tensors:
            raise FrozenVocabError(
                f"{self.file} holds tensors that {design} has no use for: "
                f"{listed([tensor.name for tensor in self.unused.tensors.values()])}. Dropping them would change the "
                "model: merge any adapter, undo any quantisation, or check the config."
            )
        return Checkpoint(
            design=design,
            config=config,
            weights=weights,
            read_vocabulary=lambda: self.read_vocabulary(config, tokens),
            provenance=read_provenance(self.file, content),
            table=table,
            prior=prior,
            inputs=self.inputs,
            folder=self.folder,
            weight_files=self.contents.paths,
            array_files=self.array_files,
        )

    def used(self, file: Location) -> Location:
        self.inputs.append(file.fetch())
        return file

    def used_for_arrays(self, file: Location) -> Location:
        self.array_files.append(file.fetch())
        return self.used(file)

    def given_file(self, source: StrPath, flag: str) -> Location:
        if not (file := locate(source)).is_file():
            raise FrozenVocabError(f"{flag} needs a file, and {file} is a folder.")
        return self.used_for_arrays(file)

    def read_config(self) -> tuple[dict[str, Any], BodyConfig]:
        given = locate(self.hints.config) if self.hints.config else None
        file = given if given and given.is_file() else (given or self.folder) / "config.json"
        content = read_json(self.used(file).fetch()) if given or file.is_file() else {}
        if given or describes_body(content):
            return content, parse_config(content, file)
        layers = {name: tensor.shape for name, tensor in self.unused.tensors.items() if name.startswith("layers.")}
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

    def take_body(self, config: BodyConfig) -> dict[str, Tensor]:
        weights, quantization = {}, config.quantization
        for name, shape in config.body_shapes().items():
            stored = self.unused.tensors.get(name)
            is_float = stored is None or stored.is_float
            if len(shape) == 1 or quantization is None or (quantization.rounds_as_it_runs and is_float):
                weights[name] = self.take(name, shape)
                continue
            if quantization.rounds_as_it_runs and not quantization.divides_by_scale:
                raise FrozenVocabError(f'{stored} is packed, yet the config\'s quantization_mode is "online".')
            # Only the class that multiplies by its scale can also load signs that are not packed.
            packed = quantization.divides_by_scale or not is_float
            if packed and shape[0] % PACKED_ROWS:
                raise FrozenVocabError(f"{self.file}: {name} has {shape[0]} rows, which cannot be packed in fours.")
            weights[name] = self.take(name, (shape[0] // PACKED_ROWS, shape[1]) if packed else shape, packed)
            weights[name + SCALE_SUFFIX] = self.take(name + SCALE_SUFFIX, (1,))
        return weights

    def find_design(self, content: dict[str, Any], config: BodyConfig, weights: dict[str, Tensor]) -> Design:
        own = self.contents.arm or content.get("arm")
        arm = _arm_named(self.hints.arm, "--arm") if self.hints.arm else None
        if arm is None and own:
            arm = _arm_named(own, f"The arm in {self.file}")
        elif own and _ARM_NAME.sub(r"\1", str(own)).upper() != arm:
            log.warning("%s says that it is arm %s; reading it as arm %s, as --arm says.", self.file, own, arm)
        if config.quantization and arm:
            raise FrozenVocabError(
                f"{self.file} cannot be arm {arm}: its config makes it a ternary model of BitNet's kind. Give no arm."
            )
        if config.quantization:
            return Design("ternary", "codes" if self.has_codes else "learned")
        if arm and ARMS[arm].has_codes != self.has_codes:
            kind = "frozen codes, so it is B or C" if self.has_codes else "no input and output maps, so it is A"
            raise FrozenVocabError(f"{self.file} cannot be arm {arm}: it has {kind}.")
        if arm or not self.has_codes:
            return ARMS[arm or "A"]
        if all(rounded_scale(weights[name]) for name in config.matrix_names()):
            return ARMS["C"]
        if self.folder.name in ("B", "armB", "C", "armC"):
            return ARMS[self.folder.name[-1]]
        raise FrozenVocabError(
            f"{self.file} does not say whether it is arm B or C, and running one as the other gives rubbish. "
            "Pass --arm B (float body) or --arm C (ternary body)."
        )

    def take_embedding(self, config: BodyConfig) -> dict[str, Tensor]:
        if self.hints.codes or self.hints.prior:
            raise FrozenVocabError(f"{self.file} has a learned vocabulary, and so no use for --codes or --prior.")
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
        own = pack_table(self.unused.tensors.pop("codes"), bits) if "codes" in self.unused else None
        if self.hints.codes:
            file = self.given_file(self.hints.codes, "--codes")
        elif own is not None:
            return CodeTable(own, mean, axes, self.contents.donor)
        elif found := find_release_table(self.folder, bits, mean, axes):
            log.info("Using the code table %s", file := self.used_for_arrays(found))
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
        return replace(table, donor=table.donor or self.contents.donor)

    def take_prior(self, design: Design, tokens: int) -> Array:
        own = self.take("prior", (tokens,)).array() if "prior" in self.unused else None
        if self.hints.prior:
            given = read_prior([self.given_file(self.hints.prior, "--prior")], tokens)
            if own is not None and not np.allclose(own, given, atol=1e-3):
                log.warning("--prior replaces the different prior in %s.", self.file)
            return given
        if own is not None:
            return own
        # C trains its prior, so the release's fixed one would be wrong for it.
        if not design.is_ternary and (files := release_files(self.folder, (".npy", ".npz", ".pt"))):
            return read_prior(list(map(self.used_for_arrays, files)), tokens)
        raise FrozenVocabError(f"{self.file} has no prior (the tensor `seal`). Pass it as --prior.")

    def read_vocabulary(self, config: BodyConfig, tokens: int) -> Vocabulary:
        own = find_tokenizer(self.folder)
        if self.hints.tokenizer:
            given = locate_tokenizer(self.hints.tokenizer)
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
        return vocabulary.fitted(tokens, self.end_ids(config, vocabulary))

    def end_ids(self, config: BodyConfig, vocabulary: Vocabulary) -> tuple[int, ...]:
        """Generation goes by its own config. Beside that, the model's often holds a default that nobody meant."""
        file = self.folder / "generation_config.json"
        own = end_ids(read_json(self.used(file).fetch())) if file.is_file() else ()
        if not own:
            return config.eos_ids
        special = tuple(i for i in config.eos_ids if vocabulary.types[i : i + 1] == [TokenType.CONTROL])
        return special + own


_ARM_NAME = re.compile(r"^\s*(?:arm[ _-]?)?([abc])\s*$", re.IGNORECASE)


def _arm_named(value: object, what: str) -> str:
    if not (match := _ARM_NAME.match(str(value))):
        raise FrozenVocabError(f"{what} is {value!r}, which is not A, B or C. Pass --arm A, B or C.")
    return match[1].upper()
