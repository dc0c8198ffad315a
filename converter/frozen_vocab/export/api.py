"""Converting, as the package offers it: merging, writing, rounding and freezing, as far as each is asked for."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ..checkpoint.adapter import Adapter, is_adapter
from ..checkpoint.load import Hints, load_checkpoint, locate_checkpoint
from ..checkpoint.model import Checkpoint
from ..checkpoint.provenance import Provenance, read_provenance
from ..checkpoint.readers import find_weights, shards_of
from ..checkpoint.staging import config_of, folder_of
from ..corpus.documents import as_paths, sample_of_text
from ..errors import FrozenVocabError, require_packages
from ..formats.frozen_types import TERNARY_TYPES
from ..formats.ggml_types import FLOAT_TYPES
from ..formats.gguf_file import GgufFile
from ..formats.types import StrPath
from ..freezing.plan import USUAL_WEIGHT_BITS
from ..freezing.report import FreezeReport
from ..inspection import ModelInfo, inspect
from ..location import LocalPath, Location
from ..outputs import check_output, check_room, replacing
from ..progress import log
from . import upstream
from .outtypes import OUTTYPE_BITS, USUAL_OUTTYPE
from .quantize import Rounding, quantize
from .write import write_gguf

_UNROUNDED = {"bfloat16": "bf16", "float16": "f16"}


@dataclass(frozen=True)
class Request:
    hints: Hints
    outtype: str
    ternary: str
    name: str | None
    license: str | None
    freeze: bool
    data: Sequence[Path]
    text_field: str
    mmproj: bool

    def naming(self, known: Provenance) -> Provenance:
        return replace(known, name=self.name or known.name, license=self.license or known.license)

    def is_one_step(self, direct_types: Sequence[str]) -> bool:
        return self.outtype in direct_types and not self.freeze and not self.data


def convert(
    source: StrPath | Location,
    output: StrPath,
    *,
    arm: str | None = None,
    config: StrPath | None = None,
    tokenizer: StrPath | None = None,
    codes: StrPath | None = None,
    prior: StrPath | None = None,
    outtype: str = USUAL_OUTTYPE,
    ternary: str = "2bit",
    force: bool = False,
    name: str | None = None,
    license: str | None = None,
    freeze: bool = False,
    data: StrPath | Sequence[StrPath] = (),
    text_field: str = "text",
    base: StrPath | None = None,
    merge: bool = False,
    mmproj: bool = False,
) -> ModelInfo:
    """Converts a checkpoint to a GGUF and describes the result. The arguments are `fv-convert`'s."""
    for option, value, choices in (("outtype", outtype.lower(), OUTTYPE_BITS), ("ternary", ternary, TERNARY_TYPES)):
        if value not in choices:
            raise FrozenVocabError(f"{option} must be one of {', '.join(choices)}, not {value!r}.")
    hints, path = Hints(arm, config, tokenizer, codes, prior), Path(output)
    request = Request(hints, outtype.lower(), ternary, name, license, freeze, as_paths(data), text_field, mmproj)
    check_output(path, force, [Path(str(source)), *request.data])
    place = locate_checkpoint(source)
    if (base or merge) and not is_adapter(place):
        raise FrozenVocabError(f"--base and --merge are for an adapter, and {place} has no adapter_config.json.")

    verdict = None
    with replacing(path, force) as temporary, tempfile.TemporaryDirectory(dir=temporary.parent) as scratch:
        job = _Job(request, path, Path(scratch).absolute())
        if is_adapter(place) and not merge:
            made = job.adapter(Adapter.at(place, base))
        else:
            made, verdict = job.merged(Adapter.at(place, base)) if merge else job.model(place)
        made.replace(temporary)
    return replace(inspect(path), freezing=verdict and replace(verdict, path=str(path)))


@dataclass(frozen=True)
class _Job:
    """Each step gives a file in the scratch folder, and removes the one before."""

    request: Request
    output: Path
    scratch: Path

    def adapter(self, adapter: Adapter) -> Path:
        self._require_one_step("An adapter", "Pass --merge to get a whole model.")
        log.info("Writing the adapter alone. --merge gives a whole model.")
        upstream.write_adapter(adapter, path := self.scratch / "adapter.gguf", self.request.outtype)
        return path

    def merged(self, adapter: Adapter) -> tuple[Path, FreezeReport | None]:
        require_packages("peft")
        check_room(self.output, 2 * sum(path.stat().st_size for path in _weight_files(adapter.base)))
        base = read_provenance(find_weights(adapter.base), config_of(adapter.base))
        own = read_provenance(adapter.folder / "model", {})
        about = self.request.naming(replace(own, license=own.license or base.license))
        job = replace(self, request=replace(self.request, name=about.name, license=about.license))
        return job.model(LocalPath(adapter.write_merged(self.scratch)))

    def model(self, place: Location) -> tuple[Path, FreezeReport | None]:
        request, path = self.request, self.scratch / "written.gguf"
        text = sample_of_text(request.data, request.text_field)
        if request.mmproj or (not request.hints.config and upstream.is_for_upstream(place)):
            written = self._write_by_upstream(place, path)
        else:
            written = self._write_own(load_checkpoint(place, request.hints), path)
        if written != request.outtype and "ternary_input_norm" not in GgufFile(path).own_keys:
            kept = GgufFile(path).tensors["token_embd.weight"].type.name if request.freeze else None
            quantize(path, rounded := self.scratch / "rounded.gguf", Rounding(request.outtype, text, kept))
            rounded.replace(path)
        if not request.freeze:
            return path, None
        from ..freezing.api import freeze

        frozen = self.scratch / "frozen.gguf"
        return frozen, freeze(
            path, frozen, weight_bits=USUAL_WEIGHT_BITS, data=request.data, text_field=request.text_field
        )

    def _write_own(self, checkpoint: Checkpoint, path: Path) -> str:
        request, design = self.request, checkpoint.design
        if request.freeze and design.has_codes:
            raise FrozenVocabError(f"This is {design}, whose vocabulary is frozen already. Leave out --freeze.")
        if design.is_ternary and (request.outtype not in FLOAT_TYPES or (request.data and not request.freeze)):
            raise FrozenVocabError(
                f"A ternary body is not rounded again, so it takes no --data, and only {', '.join(FLOAT_TYPES)} as "
                "--outtype. --ternary chooses its type."
            )
        matrices = [tensor for tensor in checkpoint.weights.values() if len(tensor.shape) == 2 and tensor.is_float]
        kinds = {_UNROUNDED.get(tensor.dtype, "f32") for tensor in matrices}
        written = (
            request.outtype if request.is_one_step(list(FLOAT_TYPES)) else kinds.pop() if len(kinds) == 1 else "f32"
        )
        if not design.is_ternary:
            self._check_room(sum(tensor.shape[0] * tensor.shape[1] for tensor in matrices), written)
        checkpoint.provenance = request.naming(checkpoint.provenance)
        write_gguf(checkpoint, path, written, request.ternary, self.output)
        return written

    def _write_by_upstream(self, place: Location, path: Path) -> str:
        request = self.request
        if given := [name for name, value in vars(request.hints).items() if value]:
            raise FrozenVocabError(f"{place} goes to llama.cpp's converter, which takes no --{given[0]}.")
        if request.mmproj:
            self._require_one_step("An mmproj", "Convert its language model apart.")
        require_packages("torch", "transformers")
        files, config = _weight_files(place), config_of(place)
        check_output(self.output, True, [*files, (folder_of(place) / "config.json").fetch()])
        stored_bytes = 4 if "float32" in (config.get("dtype"), config.get("torch_dtype")) else 2
        written = request.outtype if request.is_one_step(upstream.TYPES) else "f32" if stored_bytes == 4 else "auto"
        if not request.mmproj:
            self._check_room(sum(file.stat().st_size for file in files) // stored_bytes, written)
        about = request.naming(read_provenance(find_weights(place), config))
        upstream.write_model(place, path, written, about, request.mmproj)
        return written

    def _require_one_step(self, what: str, cure: str) -> None:
        if not self.request.is_one_step(upstream.TYPES):
            raise FrozenVocabError(f"{what} takes only {', '.join(upstream.TYPES)}, and no --freeze or --data. {cure}")

    def _check_room(self, weights: int, written: str) -> None:
        """No more than two files are there at once, and a vocabulary that waits to be frozen is unrounded."""
        bits, last = OUTTYPE_BITS.get(written, 16), OUTTYPE_BITS[self.request.outtype]
        second = bits if self.request.freeze else last if written != self.request.outtype else 0
        check_room(self.output, int(weights * (bits + second) / 8))


def _weight_files(place: Location) -> list[Path]:
    weights = find_weights(place)
    names = shards_of(weights) if weights.name.endswith(".index.json") else [weights.name]
    return [(weights.parent / name).fetch() for name in names]
