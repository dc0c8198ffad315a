"""The seeded models that `fv bench` compares when it is given none. They are kept in the cache."""

import functools
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from gguf import GGUFWriter, LlamaFileType

from ..building.source import cache_folder
from ..checkpoint.model import Checkpoint
from ..design.config import parse_config
from ..design.design import ARMS, Design
from ..design.paper import PAPER, PAPER_VOCABULARY
from ..export import metadata
from ..export.tensors import plan_weights
from ..export.tokenizer_keys import add_vocabulary
from ..export.write import write_gguf, write_plan
from ..formats import index_file
from ..formats.ggml_types import Q8_0, GgmlType
from ..formats.low_bit_types import PQ2_0, PTQ1_0, Q1_0, Q2_0
from ..formats.tensor_type import TensorType
from ..formats.types import FORMAT_VERSION
from ..indexing.make import index
from ..outputs import replacing
from ..progress import log
from ..runtime.ggml import Ggml
from ..runtime.tools import run_tool
from .qwen import Mix, QwenShape, write_qwen
from .seeded import seeded_checkpoint

Suite = Callable[[Path], list[Path]]  # given the folder of tools

# transformers' defaults for the family are 2B4T's shape.
_BITNET = {"model_type": "bitnet", "tie_word_embeddings": True, "quantization_config": {"quant_method": "bitnet"}}
_BITNET_VOCABULARY = 128_256

BONSAI = QwenShape(28, 2048, 6144, heads=16, kv_heads=8, head_size=128, tokens=151_669)
BONSAI_2 = QwenShape(
    24, 2048, 6144, heads=8, kv_heads=2, head_size=256, tokens=248_320, delta_heads=16, hadamard_size=512
)
_QWEN3 = QwenShape(28, 1024, 3072, heads=16, kv_heads=8, head_size=128, tokens=151_936)
_QWEN3_5 = QwenShape(24, 1024, 3584, heads=8, kv_heads=2, head_size=256, tokens=248_320, delta_heads=16)
# These have their first layers only, which take the same time as any others.
_QWEN3_5_4B = QwenShape(
    8, 2560, 9216, heads=16, kv_heads=4, head_size=256, tokens=248_320, delta_heads=32, delta_key_heads=16
)
_QWEN3_6_35B = replace(
    _QWEN3_5_4B, layers=4, width=2048, feed_forward=512, kv_heads=2, experts=256, used_experts=8, is_tied=False
)
# Like the mixes that are published.
_MIXES = {
    "mix-q4": {"output.weight": "Q6_K", "token_embd": "Q6_K", "down": "Q5_K", "ffn": "Q4_K", "": "Q5_K"},
    "mix-iq4": {"output.weight": "Q6_K", "token_embd": "Q6_K", "down": "IQ4_XS", "ffn": "IQ3_S", "": "Q6_K"},
    "mix-iq2": {"output.weight": "Q5_K", "token_embd": "Q4_K", "down": "IQ3_XXS", "ffn": "IQ2_S", "": "IQ4_XS"},
    "mix-mxfp4": {"exps": "MXFP4", "": "Q8_0"},
}


def _kept(name: str, make: Callable[[Path], object]) -> Path:
    path = cache_folder() / f"seeded-{FORMAT_VERSION}" / f"{name}.gguf"
    if not path.exists():
        log.info("Making the seeded random model %s", path.name)
        path.parent.mkdir(exist_ok=True)
        with replacing(path) as temporary:
            make(temporary)
    return path


def _paper(tools: Path) -> list[Path]:
    def arm(name: str, **types: Any) -> Callable[[Path], None]:
        return lambda path: write_gguf(seeded_checkpoint(ARMS[name], PAPER, PAPER_VOCABULARY), path, **types)

    # --pure takes the embedding to four bits too, which is the fastest that stock gets.
    quantize = (tools / "llama-quantize", "--pure", "--allow-requantize")
    return [
        baseline := _kept("A-Q8_0", arm("A")),
        _kept("A-Q4_0", lambda path: run_tool([*quantize, baseline, path, "Q4_0"])),
        _kept("B-Q8_0", arm("B")),
        _kept("B-Q4_0", arm("B", outtype="q4_0")),
        _kept("C-2bit", arm("C")),
        _kept("C-1.6bit", arm("C", ternary="1.6bit")),
    ]


def _bitnet(tools: Path) -> list[Path]:
    checkpoint = seeded_checkpoint(Design("ternary", "learned"), parse_config(_BITNET, "BitNet"), _BITNET_VOCABULARY)
    models = [
        _kept("BitNet-TQ2_0", lambda path: _write_for_stock(checkpoint, path)),
        _kept("BitNet-2bit", lambda path: write_gguf(checkpoint, path)),
        _kept("BitNet-1.6bit", lambda path: write_gguf(checkpoint, path, ternary="1.6bit")),
    ]
    if not index_file.beside(models[1]).exists():
        index(models[1])
    return models


def _write_for_stock(checkpoint: Checkpoint, path: Path) -> None:
    """Only good for timing: stock's architecture has another activation, and the matrices lose their scales."""
    config, writer = checkpoint.config, GGUFWriter(path, "bitnet")
    metadata.add_general(writer, checkpoint.provenance, LlamaFileType.MOSTLY_TQ2_0)
    metadata.add_body(writer, config, checkpoint.vocabulary_size)
    add_vocabulary(writer, checkpoint.read_vocabulary(), is_stock=True)
    matrices = {name: checkpoint.ternary_matrix(name) for name in config.matrix_names()}
    write_plan(writer, path, list(plan_weights(checkpoint, Q8_0, GgmlType.named("TQ2_0"), matrices)))


def _in_types(name: str, shape: QwenShape, *kinds: TensorType) -> Suite:
    return lambda _: [_kept(f"{name}-{kind}", functools.partial(write_qwen, shape=shape, kind=kind)) for kind in kinds]


def _in_four_bits(name: str, shape: QwenShape) -> Suite:
    def quantise(tools: Path, path: Path) -> None:
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            write_qwen(source := Path(folder) / "q8.gguf", shape, Q8_0)
            run_tool([tools / "llama-quantize", "--allow-requantize", source, path, "Q4_K_M"])

    return lambda tools: [_kept(f"{name}-Q4_K_M", functools.partial(quantise, tools))]


def _in_mix(name: str, shape: QwenShape, mix: str) -> Suite:
    types = {word: GgmlType.named(kind) for word, kind in _MIXES[mix].items()}
    return lambda tools: [_kept(f"{name}-{mix}", lambda path: write_qwen(path, shape, Mix(types, Ggml(tools))))]


SUITES: dict[str, Suite] = {
    "paper": _paper,
    "bitnet": _bitnet,
    "bonsai-1.7b": _in_types("Bonsai-1.7B", BONSAI, Q1_0),
    "ternary-bonsai-1.7b": _in_types("Bonsai-1.7B", BONSAI, Q2_0, PQ2_0, PTQ1_0),
    "ternary-bonsai-2-2b": _in_types("Bonsai-2-2B", BONSAI_2, Q2_0, PQ2_0, PTQ1_0),
    "qwen3-0.6b": _in_four_bits("Qwen3-0.6B", _QWEN3),
    "qwen3.5-0.8b": _in_four_bits("Qwen3.5-0.8B", _QWEN3_5),
    "qwen3.5-4b-iq2": _in_mix("Qwen3.5-4B", _QWEN3_5_4B, "mix-iq2"),
    **{
        f"qwen3.6-35b-a3b-{mix}": _in_mix("Qwen3.6-35B-A3B", _QWEN3_6_35B, f"mix-{mix}")
        for mix in ("q4", "iq4", "mxfp4")
    },
}
