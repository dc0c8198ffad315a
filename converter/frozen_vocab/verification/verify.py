"""Runs a source in transformers and its GGUF in llama.cpp on the same tokens."""

from dataclasses import dataclass
from pathlib import Path
from pydoc_data.topics import topics

from ..checkpoint.load import Hints, load_checkpoint
from ..checkpoint.model import Checkpoint
from ..errors import FrozenVocabError
from ..formats.gguf_file import GgufFile
from ..formats.model_names import fetch_gguf
from ..formats.types import StrPath
from ..inspection import ModelInfo, design_of, inspect
from ..location import Location, locate
from ..progress import log
from ..reference.model import ReferenceModel
from ..reference.tokenizer import declared_ends, load_tokenizer
from ..runtime.probe import Probe
from ..tokenizer.read import locate_tokenizer
from .logits import Agreement, compare_logits
from .tokens import TokenCheck

DEFAULT_TOKENS = 600  # past the paper's sliding window

# In nats, for logits with this standard deviation; errors grow in proportion to it.
_USUAL_SPREAD = 3.0
_TOLERANCES = {"F32": 0.05, "F16": 0.05, "FV_T2": 0.3, "FV_T1": 0.3, "Q4_0": 1.5}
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
) -> Verification:
    """Compares the two on the first `tokens` tokens of `text`, by default a page of Python's own manual."""
    info = inspect(path := fetch_gguf(model))
    design = design_of(GgufFile(path))
    hints = Hints(arm, config, tokenizer, codes, prior)
    checkpoint = load_checkpoint(source, hints)
    if info.vocabulary_size != checkpoint.vocabulary_size:
        raise FrozenVocabError(
            f"{model} has {info.vocabulary_size:,} tokens and {source} has {checkpoint.vocabulary_size:,}, "
            "so it was not made from that checkpoint."
        )
    count = min(tokens, info.context, checkpoint.config.context)
    text = (_default_text() if text is None else text)[: 32 * max(count, 0)]
    all_ids, faults, remarks = _check_tokenizer(checkpoint, hints, path, text)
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


def _check_tokenizer(
    checkpoint: Checkpoint, hints: Hints, model: Path, text: str
) -> tuple[list[int], list[str], list[str]]:
    """The text's ids, then faults and remarks."""
    assert checkpoint.folder
    place = locate_tokenizer(hints.tokenizer) if hints.tokenizer else checkpoint.folder
    reference, is_own = load_tokenizer(place), (place.parent if place.is_file() else place) == checkpoint.folder
    with Probe(model, context=1) as probe:
        own_ids = probe.encode(text, as_prompt=True).tolist()
        if reference is None:
            return own_ids, [], ["Tokenising was not checked. Pass a tokenizer.json or tokenizer.model as --tokenizer."]
        check = TokenCheck(reference, probe)
        check.check_splitting(text)
        check.check_ends(declared_ends(checkpoint.folder, _config_file(checkpoint, hints)), is_own)
        if is_own:
            check.check_chat(model)
        return [i for i in check.prompt(text) if i < probe.vocabulary_size], check.faults, check.remarks


def _default_text() -> str:
    return " ".join((topics["objects"] + topics["execmodel"]).split("\n", 2)[2].split())


def _tolerance(info: ModelInfo, spread: float) -> float:
    embedding = [_TOLERANCES["Q4_0"] for t in info.tensors if (t.name, t.type) == ("token_embd.weight", "Q4_0")]
    usual = max([_TOLERANCES.get(info.body_type, _COARSE_TOLERANCE), *embedding])
    return max(usual * spread / _USUAL_SPREAD, _SMALLEST_TOLERANCE)
