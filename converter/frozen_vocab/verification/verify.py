"""Runs a source in transformers and its GGUF in llama.cpp on the same tokens."""

import math
import tempfile
from dataclasses import dataclass
from pathlib import Path

import torch

from ..checkpoint.adapter import Adapter, is_adapter
from ..checkpoint.load import Hints, load_checkpoint, locate_checkpoint
from ..checkpoint.model import Checkpoint
from ..checkpoint.staging import folder_of, stage
from ..corpus.documents import usual_text
from ..errors import FrozenVocabError
from ..export.upstream import is_for_upstream
from ..formats.ggml_types import GGML_TYPES
from ..formats.gguf_file import GgufFile
from ..formats.low_bit_types import BODIES
from ..formats.model_names import fetch_gguf
from ..formats.types import StrPath
from ..freezing.plan import USUAL_WEIGHT_BITS
from ..inspection import ModelInfo, design_of, inspect
from ..location import LocalPath, Location, locate
from ..progress import log
from ..reference.model import ReferenceModel
from ..reference.source import asking_transformers, model_in
from ..reference.tokenizer import declared_ends, load_tokenizer
from ..runtime.probe import Probe
from ..tokenizer.read import locate_tokenizer
from .logits import Agreement, compare_logits
from .other_families import WholeModel, least_cosine, score_error
from .tokens import TokenCheck

DEFAULT_TOKENS = 600  # past the paper's sliding window

# In nats, for logits with this standard deviation; errors grow in proportion to it.
_USUAL_SPREAD = 3.0
_TOLERANCES = {"F32": 0.05, "F16": 0.05, "FV_T2": 0.3, "FV_T1": 0.3}
_FOUR_BIT_TOLERANCE = 1.5
_COARSE_TOLERANCE = 0.25
_SMALLEST_TOLERANCE = 0.005  # above the rounding of the stored prior and the head


@dataclass(frozen=True)
class Verification:
    agrees: bool
    tokens: int
    tolerance: float  # the largest rms_error that counts as agreeing
    reference_loss: float  # in PyTorch
    prior_loss: float | None  # of the prior alone; None for a learned vocabulary
    runs: tuple[Agreement, ...]
    warnings: tuple[str, ...]
    # Such models have no runs or losses, and `tolerance` bounds 1 - cosine or the score's error.
    cosine: float | None = None  # for an embedding model, the least of any text
    score_error: float | None = None  # for a reranker, as an RMS


def verify(
    source: StrPath,
    model: StrPath,
    *,
    arm: str | None = None,
    config: StrPath | None = None,
    tokenizer: StrPath | None = None,
    codes: StrPath | None = None,
    prior: StrPath | None = None,
    text: str | None = None,
    tokens: int = DEFAULT_TOKENS,
    tolerance: float | None = None,
    base: StrPath | None = None,
) -> Verification:
    """Compares the two on the first `tokens` tokens of `text`, by default a page of Python's own manual."""
    info = inspect(path := fetch_gguf(model))
    design = design_of(GgufFile(path))
    hints = Hints(arm, config, tokenizer, codes, prior)
    if info.kind != "model":
        raise FrozenVocabError(f"{model} is an {info.kind}, and only a whole model can be compared.")
    if is_adapter(place := locate_checkpoint(source)) or (not config and is_for_upstream(place)):
        with tempfile.TemporaryDirectory() as scratch:
            return _verify_other(place, base, Path(scratch), info, text, min(tokens, info.context), tolerance)
    checkpoint = load_checkpoint(source, hints)
    if info.vocabulary_size != checkpoint.vocabulary_size:
        raise FrozenVocabError(
            f"{model} has {info.vocabulary_size:,} tokens and {source} has {checkpoint.vocabulary_size:,}, "
            "so it was not made from that checkpoint."
        )
    count = min(tokens, info.context, checkpoint.config.context)
    text = (usual_text() if text is None else text)[: 32 * max(count, 0)]
    assert checkpoint.folder
    tokenizer_place = locate_tokenizer(tokenizer) if tokenizer else checkpoint.folder
    all_ids, faults, remarks = _check_tokenizer(
        checkpoint.folder, tokenizer_place, _config_file(checkpoint, hints), path, text
    )
    if len(ids := all_ids[:count]) < 2:
        raise FrozenVocabError("There must be at least two tokens to compare on. Give more text.")
    if design != checkpoint.design:
        faults.insert(0, f"The GGUF is {design}, and the checkpoint is {checkpoint.design}.")

    log.info("Running %d tokens in PyTorch and in llama.cpp", len(ids))
    reference = reference_model(source, checkpoint, hints)
    compared = compare_logits(reference, path, ids)
    tolerance = _tolerance(info, compared.spread) if tolerance is None else tolerance
    prior_loss = None if reference.prior is None else -float(reference.prior.log_softmax(0)[ids[1:]].mean())
    if prior_loss is not None and (loss := compared.runs[0].loss) > prior_loss:
        remarks.append(
            f"The model does worse on this text ({loss:.2f} nats) than its own prior alone ({prior_loss:.2f}). "
            "If it is trained, the likely cause is a code table with the wrong bit order or from another run; "
            "the wrong arm or tokenizer does the same."
        )
    return Verification(
        agrees=not faults and all(run.rms_error <= tolerance for run in compared.runs),
        tokens=len(ids),
        tolerance=tolerance,
        reference_loss=compared.reference_loss,
        prior_loss=prior_loss,
        runs=compared.runs,
        warnings=(*faults, *remarks),
    )


def reference_model(source: StrPath, checkpoint: Checkpoint, hints: Hints) -> ReferenceModel:
    """Of our own reading it takes only what transformers has no say in: the arm, and which files belong together."""
    files = checkpoint.weight_files, checkpoint.array_files
    return ReferenceModel(locate(source), _config_file(checkpoint, hints), checkpoint.design.arm, *files)


def _config_file(checkpoint: Checkpoint, hints: Hints) -> Location:
    place = locate(hints.config) if hints.config else checkpoint.folder
    assert place
    return place if place.is_file() else place / "config.json"


def _verify_other(
    place: Location,
    base: StrPath | None,
    scratch: Path,
    info: ModelInfo,
    text: str | None,
    count: int,
    tolerance: float | None,
) -> Verification:
    path, adapter = Path(info.path), Adapter.at(place, base) if is_adapter(place) else None
    folder = adapter.write_merged(scratch) if adapter else stage(place, scratch / "model")
    if (file := GgufFile(path)).only_embeds:
        coarseness = _tolerance(info, _USUAL_SPREAD)
        if "cls.output.weight" in file.tensors or "cls.weight" in file.tensors:
            error, most = score_error(folder, path), coarseness if tolerance is None else tolerance
            return Verification(error <= most, 0, most, math.nan, None, (), (), score_error=error)
        cosine, most = least_cosine(folder, path), 0.016 * coarseness**2 if tolerance is None else tolerance
        return Verification(1 - cosine <= most, 0, most, math.nan, None, (), (), cosine=cosine)

    text, own = (usual_text() if text is None else text)[: 32 * max(count, 0)], LocalPath(folder)
    all_ids, faults, remarks = _check_tokenizer(own, own, own / "config.json", path, text)
    if len(ids := all_ids[:count]) < 2:
        raise FrozenVocabError("There must be at least two tokens to compare on. Give more text.")
    log.info("Running %d tokens in PyTorch and in llama.cpp", len(ids))
    with asking_transformers(str(place)):
        if (reference := model_in(folder, torch.float32)).config.is_encoder_decoder:
            raise FrozenVocabError(f"{place} has an encoder and a decoder, which `fv verify` cannot compare.")
        if reference.get_output_embeddings().weight.shape[0] != info.vocabulary_size:
            raise FrozenVocabError(f"{path} has another vocabulary, so it was not made from {place}.")
    compared = compare_logits(WholeModel(reference), path, ids)
    most = _tolerance(info, compared.spread) if tolerance is None else tolerance
    agrees = not faults and all(run.rms_error <= most for run in compared.runs)
    return Verification(agrees, len(ids), most, compared.reference_loss, None, compared.runs, (*faults, *remarks))


def _check_tokenizer(
    folder: Location, place: Location, config: Location, model: Path, text: str
) -> tuple[list[int], list[str], list[str]]:
    """The text's ids, then faults and remarks. `place` is the tokenizer's."""
    reference, is_own = load_tokenizer(place), folder_of(place) == folder
    with Probe(model, context=1) as probe:
        own_ids = probe.encode(text, as_prompt=True).tolist()
        if reference is None:
            return own_ids, [], ["Tokenising was not checked. Pass a tokenizer.json or tokenizer.model as --tokenizer."]
        check = TokenCheck(reference, probe)
        check.check_splitting(text)
        check.check_ends(declared_ends(folder, config), is_own)
        if is_own:
            check.check_chat(model)
        return [i for i in check.prompt(text) if i < probe.vocabulary_size], check.faults, check.remarks


def _tolerance(info: ModelInfo, spread: float) -> float:
    rounded = {tensor.type for tensor in info.tensors if tensor.name == "token_embd.weight"} | {info.body_type}
    bits = [
        8 * kind.block_bytes / kind.block_values for kind in GGML_TYPES.values() if kind.name in rounded - {*BODIES}
    ]
    bits += [USUAL_WEIGHT_BITS] if info.vocabulary == "residuals" else []
    # Each bit less doubles the error.
    coarse = [_FOUR_BIT_TOLERANCE * 2 ** (4.5 - each) for each in bits if each < 8]
    usual = max([_TOLERANCES.get(info.body_type, _COARSE_TOLERANCE), *coarse])
    return max(usual * spread / _USUAL_SPREAD, _SMALLEST_TOLERANCE)
